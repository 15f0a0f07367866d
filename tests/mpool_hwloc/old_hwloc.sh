#!/bin/bash
# The hwloc component on the test machine, built again for each hwloc in MPOOL_OLD_HWLOCS.
# Those are prefixes inside the source tree, separated by colons; scripts/test installs two.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

# old_hwloc PREFIX. Only topology.c knows hwloc, and its object comes before the library's own.
old_hwloc() {
    needs hwloc
    [ -z "$SANITIZE" ] || skip "the test machine runs no sanitizer"
    [ -f "${1:-absent}/include/hwloc.h" ] || skip "no hwloc in MPOOL_OLD_HWLOCS; it comes from conda-forge, by micromamba"
    [ -f "${MPOOL_VM_IMAGE:-}/kernel" ] || skip "no test machine in MPOOL_VM_IMAGE"
    [ -f "$top_builddir/.libs/libmpool.a" ] || skip "built without the static library"
    "$CC" -std=c11 -pthread -Wall -Wextra -Wconversion -Werror -D_GNU_SOURCE -DWITHOUT_CHECK \
        -I"$top_builddir" -I"$top_srcdir"/{include,src} -isystem "$1/include" \
        -c "$top_srcdir/src/mpool_hwloc/topology.c"
    "$CC" -pthread -D_GNU_SOURCE -DWITHOUT_CHECK -I"$top_builddir" -I"$top_srcdir/include" topology.o \
        "$top_srcdir"/tests/{vm/placement.c,support/harness.c,support/run_plain.c} \
        "$top_builddir/.libs/libmpool.a" -L"$1/lib" -Wl,-rpath,"$1/lib" -lhwloc -ldl -o placement
    "$top_srcdir/tests/vm/run.sh" env 'TEST_ONLY=right_nodes: mpool=hwloc' ./placement >out || { cat out; false; }
    says '^ok .*highest_bandwidth'
    never_says '^not ok'
}

IFS=: read -ra prefixes <<<"${MPOOL_OLD_HWLOCS:-:}"
for prefix in "${prefixes[@]}"; do
    check "placement with ${prefix##*/}" old_hwloc "$prefix"
done
