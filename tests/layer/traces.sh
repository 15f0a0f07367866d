#!/bin/bash
# Recording traces, and mpool_trace.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

workload=$top_builddir/tests/layer/workload
export MPOOL_MCA_mpool_base_debugger=no MPOOL_MCA_mpool_base_trace=trace

reports_the_known_calls() {
    exits 0 mpool_trace report "$1"
    says '13 allocations, 10 frees, 1 resizes in place, 0 failures, 1 frees of no block'
    says '1010.7 KiB asked for, .* 12 blocks'
    says 'left +3 blocks, 494.1 KiB'
    says '^ +1.0 KiB +11 +10 '
    never_says 'cut off'
}

the_report_has_the_programs_figures() {
    unset MPOOL_MCA_mpool_base_trace
    exits 0 env ASAN_OPTIONS=verify_asan_link_order=0 mpool_run --trace 'a b' "$workload" known
    reports_the_known_calls 'a b'
}

a_stored_trace_of_version_1_opens() {
    reports_the_known_calls "$top_srcdir/tests/stored/known.v1.trace"
    exits 0 mpool_trace replay --hints size=56M "$top_srcdir/tests/stored/fragment.v1.trace"
    says 'Replayed 801 calls'
    exits 1 mpool_trace replay --hints size=16M "$top_srcdir/tests/stored/fragment.v1.trace"
    says 'first failure at call 1[23][0-9]'
    exits 0 mpool_trace plot "$top_srcdir/tests/stored/trim.v1.trace"
    says '30.0 MiB reserved'
    says '1 segments of 2.0 MiB in all; 1 blocks use 100.0 KiB'
}

advised_size() {
    exits 0 mpool_trace report "$@" trace >&2
    grep -oE 'size=[0-9]+[KMG] would' out | cut -d' ' -f1
}

the_advised_size_suffices_and_half_of_it_does_not() {
    MPOOL_MCA_mpool_base_default_hints=size=56M "$workload" fragment
    size=$(advised_size)
    says 'first failure at .*16777216 bytes.*raise the hint size='
    exits 0 mpool_trace replay --hints "$size" trace
    says 'Replayed 801 calls'
    exits 1 mpool_trace replay --hints "size=$((${size//[^0-9]/} / 2))${size: -1}" trace
    MPOOL_MCA_mpool_base_default_hints=$size "$workload" fragment
    exits 0 mpool_trace report trace
    says '401 allocations.* 0 failures'
}

threads_leave_one_consistent_order() {
    MPOOL_MCA_mpool_base_default_hints=thread_cache=0 "$workload" threads 50000
    exits 0 mpool_trace report trace
    says ' 0 frees of no block'
    says 'left +1000 blocks'
    read -r allocations frees < <(sed -nE 's/.*calls +([0-9]+) allocations, ([0-9]+) frees.*/\1 \2/p' out)
    [ "$allocations" -ge 200000 ]
    [ "$((allocations - frees))" = 1000 ]
}

a_crash_loses_no_record() {
    exits 137 "$workload" crash 300000
    exits 0 mpool_trace report trace
    says 'cut off'
    says ' 300000 allocations'
}

every_cut_reads_up_to_the_last_whole_record() {
    "$workload" known
    local before=0 count
    for length in $(seq 12 3 $(($(stat -c %s trace) - 1))); do
        head -c "$length" trace >part
        exits 0 mpool_trace report part
        count=$(sed -nE 's/.*cut off.* its ([0-9]+) whole records.*/\1/p' out)
        [ "$count" -ge "$before" ]
        exits "$((count == 0))" mpool_trace plot part
        before=$count
    done
    [ "$count" -ge 26 ]
}

other_files_get_a_clear_error() {
    "$workload" known
    for command in report replay plot; do
        exits 1 mpool_trace "$command" "$top_srcdir/configure.ac"
        says 'is no mpool trace'
    done
    { head -c 8 trace && printf '\2\0\0\0' && tail -c +13 trace; } >newer
    exits 1 mpool_trace report newer
    says 'format version 2'
    tr -d '\r' <trace >text
    exits 1 mpool_trace report text
    says 'as binary'
    { head -c -1 trace && printf '\177'; } >damaged
    echo picture >old.svg
    exits 1 mpool_trace plot -o old.svg damaged
    says 'damaged before byte'
    grep -q picture old.svg
    : >empty
    exits 1 mpool_trace report empty absent .
    says 'empty is empty'
    says "can't open absent"
    says 'no regular file'
    exits 1 mpool_trace report --pool 2 trace
    exits 2 mpool_trace plot -o trace trace
    exits 2 mpool_trace trace
    exits 2 mpool_trace report --hints size=1M trace
    exits 1 mpool_trace replay --hints tipe=hbw trace
    says 'did you mean type'
    reports_the_known_calls trace
}

only_a_trace_is_ever_overwritten() {
    echo precious >trace
    exits 1 "$workload" known
    says 'exists and is no trace'
    grep -q precious trace
    MPOOL_MCA_mpool_base_trace=absent/trace exits 1 "$workload" known
    says 'No such file'
    rm trace
    "$workload" churn 1000
    "$workload" known
    exits 0 mpool_info
    exits 0 flock trace "$workload" churn 10
    says 'another process writes trace, so this trace is trace.pid'
    reports_the_known_calls trace
}

a_file_that_can_not_grow_ends_the_trace_and_not_the_program() {
    (ulimit -f 1500 && exits 0 "$workload" churn 200000)
    says "the trace ends here, since trace can't grow"
    exits 0 mpool_trace report trace
    says 'cut off'
}

a_second_init_goes_on_and_a_child_stays_out() {
    "$workload" early_child
    [ ! -e trace ]
    "$workload" lives
    exits 0 mpool_trace report --pool 2 trace
    says '2 allocations, 0 frees'
    never_says 'cut off|Pool 1'
}

a_missing_rank_hides_no_other() {
    "$workload" known
    for name in 0 2 10 0.svg; do cp trace "r[u]n.$name"; done
    exits 0 mpool_trace report 'r[u]n'
    says 'warning: r.u.n.1 is missing'
    [ "$(grep -oE '^r.u.n[^:]*' out | xargs)" = 'r[u]n.0 r[u]n.2 r[u]n.10' ]
    exits 2 mpool_trace plot 'r[u]n'
    cp trace 'r[u]n'
    exits 0 mpool_trace report 'r[u]n'
    says 'warning: reading r.u.n alone'
}

large_alignments_get_a_size_that_suffices() {
    "$workload" aligned
    size=$(advised_size --pool 1)
    MPOOL_MCA_mpool_base_default_hints=$size "$workload" aligned
    exits 0 mpool_trace report --pool 2 trace
    says 'size=[6-7][0-9]{3}K would|size=[67]M would'
}

each_rank_has_its_own_file() {
    needs mpi
    [ -z "$SANITIZE" ] || skip "MPI is not built with the sanitizer"
    exits 0 "$MPIEXEC" -n 2 mpool_run --trace job "$top_builddir/examples/halo" 10
    exits 0 mpool_trace report job
    says '^job.0: halo, .*rank 0'
    says '^job.1: halo, .*rank 1'
    says '21 allocations, 21 frees'
    exits 2 mpool_trace plot job
    says 'such as job.1'
}

the_plot_is_xml_whatever_the_names() {
    command -v python3 || skip "python3 is missing"
    local name=$'<b>&"\x01\xff\xc3\xa9'
    (MPOOL_MCA_mpool_base_default_hints=size=56M exec -a "$name" "$workload" fragment)
    mpool_trace plot trace >plot.svg
    python3 -c 'import xml.etree.ElementTree as x
print("".join(x.parse("plot.svg").getroot().itertext()).encode("ascii", "replace").decode())' >out
    says '^<b>&"[?]{3}: pool 1'
    says 'Segments at the first failure'
    says '200 blocks use 25.3 MiB; the largest free run is 3.5 MiB'
    says 'Refused: 16.0 MiB.*in smaller pieces'
    "$workload" known
    exits 0 mpool_trace plot trace
    says 'Segments at the peak'
    says '12 blocks use'
}

the_progress_bar_is_only_for_a_terminal() {
    command -v script || skip "script(1) is missing"
    "$workload" churn 20000
    exits 0 script -qec 'mpool_trace replay trace' /dev/null
    says '\[#{20} +\]  5[0-2]%'
    exits 0 mpool_trace replay trace
    never_says '%'
}

for test in the_report_has_the_programs_figures a_stored_trace_of_version_1_opens \
    the_advised_size_suffices_and_half_of_it_does_not threads_leave_one_consistent_order \
    a_crash_loses_no_record every_cut_reads_up_to_the_last_whole_record \
    other_files_get_a_clear_error only_a_trace_is_ever_overwritten \
    a_file_that_can_not_grow_ends_the_trace_and_not_the_program \
    a_second_init_goes_on_and_a_child_stays_out each_rank_has_its_own_file \
    a_missing_rank_hides_no_other large_alignments_get_a_size_that_suffices \
    the_plot_is_xml_whatever_the_names the_progress_bar_is_only_for_a_terminal; do
    check "$test" "$test"
done
