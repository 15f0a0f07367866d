#!/bin/bash
# The leak report, and what AddressSanitizer and Valgrind see of a pool's blocks.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

workload=$top_builddir/tests/layer/workload
source_file=$top_srcdir/tests/layer/workload.c
launcher=()
if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi

leaks_are_listed_by_pool_and_size_only_on_request() {
    exits 0 "$workload" known
    never_says .
    export MPOOL_MCA_mpool_base_leak_report=yes
    exits 0 "$workload" known
    sed 's/^mpool[^:]*: *//' out | diff - <(printf '%s\n' "system pool '' leaked 3 blocks, 494.1 KiB" \
        '1 x 500000 bytes' '1 x 5000 bytes' '1 x 1000 bytes')
    exits 0 "$workload" lives
    says 'leaked 0 blocks'
    [ "$(grep -c '2 x 200 bytes' out)" = 1 ]
    # Of the two children, only the one that starts the library anew reports.
    [ "$(grep -c '300 bytes' out)" = 1 ]
    exits 0 "$workload" churn 20000
    says 'leaked 1000 blocks'
    says 'and [0-9]+ smaller groups'
}

call_sites_lead_to_the_line() {
    command -v addr2line || skip "addr2line is missing"
    MPOOL_MCA_mpool_base_leak_frames=1 exits 0 "$workload" known
    never_says '#1'
    place=$(grep -A1 '500000 bytes' out | grep -oE '[^ ]+\+0x[0-9a-f]+')
    addr2line -e "${place%+*}" "${place##*+}" >out
    never_says '[?]' || skip "it is built without -g"
    says "workload.c:$(grep -n 1020000 "$source_file" | cut -d: -f1)\b"
}

# The library itself needs no rebuilding for this.
asan() {
    [[ $SANITIZE != *thread* ]] || skip "the sanitizers exclude each other"
    [ -x "$scratch/asan" ] || "$CC" -g -fsanitize=address ${SANITIZE:+-fsanitize=undefined} -pthread \
        -I"$top_srcdir/include" "$source_file" -L"$top_builddir/.libs" -lmpool \
        -Wl,-rpath,"$top_builddir/.libs" -o "$scratch/asan" || skip "$CC has no AddressSanitizer"
    exits "$1" "${launcher[@]}" "$scratch/asan" "${@:2}"
}

memcheck() {
    needs valgrind
    command -v valgrind || skip "valgrind is missing"
    [ -z "$SANITIZE" ] || skip "Valgrind and the sanitizers exclude each other"
    exits "$1" valgrind -q --error-exitcode=1 "$workload" "${@:2}"
}

asan_names_each_fault() {
    export MPOOL_MCA_mpool_base_default_hints=$1
    for size in 1 64 4096 100001; do
        asan 1 overflow "$size"
        says 'heap-buffer-overflow'
        asan 1 underflow "$size"
        says 'heap-buffer-overflow'
        asan 1 use_after_free "$size"
        says 'heap-use-after-free'
        asan 1 use_after_shrinking "$((2 * size))"
        says 'heap-buffer-overflow'
    done
}

asan_on_memkind() {
    needs memkind
    asan_names_each_fault mpool=memkind
}

asan_accepts_a_correct_program() {
    asan 0 correct
    asan 0 threads 5000
    MPOOL_MCA_mpool_base_debugger=no asan 0 overflow 64
}

asan_sees_an_overflow_in_an_unmodified_mpi_program() {
    needs mpi
    [ -z "$SANITIZE" ] || skip "this is for a library that is built without a sanitizer"
    asan 0 known
    "$MPICC" -g -fsanitize=address "$top_srcdir/tests/bridge_mpi/overflow.c" -o overflow
    UCX_MEM_EVENTS=no exits badly "${launcher[@]}" "$MPIEXEC" -n 1 mpool_run ./overflow
    says 'heap-buffer-overflow'
    says 'in main .*overflow.c'
    never_says 'allocated by'
}

valgrind_names_each_fault() {
    memcheck 1 overflow 64
    says 'Invalid write of size 1'
    says '0 bytes after a block of size 64 '
    memcheck 1 use_after_free 64
    says "32 bytes inside a block of size 64 free'd"
    memcheck 1 use_after_shrinking 200000
    says '0 bytes after a block of size 100,000 '
}

valgrind_accepts_a_correct_program() {
    memcheck 0 correct
    never_says .
}

for test in leaks_are_listed_by_pool_and_size_only_on_request call_sites_lead_to_the_line \
    asan_on_memkind asan_accepts_a_correct_program valgrind_names_each_fault \
    valgrind_accepts_a_correct_program asan_sees_an_overflow_in_an_unmodified_mpi_program; do
    check "$test" "$test"
done
check "asan_names_each_fault" asan_names_each_fault ""
check "asan_names_each_fault in a pool with a limit" asan_names_each_fault size=64M
