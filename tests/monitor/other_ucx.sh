#!/bin/bash
# The UCX tests again, on the UCX in MPOOL_OTHER_UCX. scripts/test installs conda-forge's there.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

on_the_other_ucx() {
    needs ucx
    [ -f "${MPOOL_OTHER_UCX:-}/lib/libucp.so.0" ] || skip "no other UCX in MPOOL_OTHER_UCX"
    [ -x "$top_builddir/tests/$1" ] || skip "tests/$1 is not built"
    export LD_LIBRARY_PATH=$PWD
    ln -s "$MPOOL_OTHER_UCX"/lib/{libuc*,ucx} .
    exits 0 env LD_DEBUG=files LD_DEBUG_OUTPUT="$PWD/loaded" "$top_builddir/tests/$1"
    grep -q "$PWD/libucs" loaded.*
}

for program in symheap/symheap monitor/fake rcache/rcache rcache/uring; do
    check "$program" on_the_other_ucx "$program"
done
