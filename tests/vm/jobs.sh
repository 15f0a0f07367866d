#!/bin/bash
# Runs on the test machine: unmodified programs on two ranks, one on each socket.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

programs=$top_builddir/tests/vm
over_roce=(-x 'UCX_TLS=rc_verbs,ud_verbs,self' -x UCX_UD_VERBS_ETH_DGID_CHECK=n)
any_ucx=(--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any "${over_roce[@]}")
pml_ucx=(--mca pml ucx "${any_ucx[@]}")
export PMIX_MCA_gds=hash OMPI_MCA_plm_rsh_agent=''
echo localhost >/proc/sys/kernel/hostname

job() {
    exits 0 "$1" -n 2 --bind-to core "${@:2}"
}

both_have() {
    says "^$1 beside CPU 0: (99|100)%"
    says "^$1 beside CPU 1: (99|100)%"
}

windows_are_placed() {
    job "$MPIEXEC" "$@" mpool_run --hints type=hbw "$programs/windows"
    both_have window
    both_have 'shared window'
    never_says 'MPI_Win_create'
    [ "$(grep -c "^rank 1, turn [01]: mpool: node 3 can't give 300" out)" = 2 ]
    [ "$(grep -c '^rank 0, turn [01]: mpool: another process' out)" = 2 ]
}

the_symmetric_heap_is_placed() {
    job "$OSHRUN" --mca memory ^patcher "$@" mpool_run --hints type=hbw,size=48M "$programs/symmetric"
    both_have 'symmetric array'
    says 'the put arrived'
    [ $# != 0 ] || says 'shmem_ptr works'
}

# a_program_is_served TYPE LARGE_FORK [MPIEXEC_OPTION]...
a_program_is_served() {
    job "$MPIEXEC" "${@:3}" mpool_run --serve all --hints "type=$1,idle_keep=0" "$programs/messages" ${2:+"$2"}
    [ "$1" != hbw ] || { both_have heap && both_have 'static data'; }
    [ "$(grep -c -e '^0 messages were wrong' -e "^the child's status is 0" out)" = 4 ]
}

a_packaged_program_is_served() {
    command -v lmp || skip "LAMMPS is missing"
    job "$MPIEXEC" mpool_run --serve all --hints type=hbw --report lmp -log none -var cells 14 -var steps 1 \
        -in "$top_srcdir/bench/inputs/melt.lammps"
    says 'rank 0.*mpool served [1-9][0-9.]+ MiB.*: 100% on node 2, '
    says 'rank 1.*mpool served [1-9][0-9.]+ MiB.*: 100% on node 3, '
}

# Both ranks are on socket 0 here, so its node of about 250 MiB is split.
a_large_heap_is_split_evenly_or_refused() {
    local run=("$MPIEXEC" -n 2 --bind-to none taskset -c 0 mpool_run --serve all)
    exits 0 "${run[@]}" --hints type=hbw,share=80%,fallback=yes --report --summary "$top_builddir/examples/stencil" 160
    [ "$(grep -cE 'mpool served 1(6|7)[0-9.]+ MiB.* (4[0-9]|5[0-2])% on node 0, (4[89]|5[0-9])% on node 2, ' out)" = 2 ]
    says 'in other memory +(8[0-9]|9[0-9])[0-9.]* MiB'
    exits 3 "${run[@]}" --hints type=hbw "$top_builddir/examples/stencil" 600
    says "gives NULL.*node 2 can't give.*fallback=yes"
    job "$MPIEXEC" mpool_run --serve all --hints type=hbw,share=80% --report "$top_builddir/examples/stencil" 160
    says 'rank 1.*: 100% on node 3, '
}

check "a program, which forks" a_program_is_served hbw large
check "a program beside UCX's hooks over Soft-RoCE" a_program_is_served dram '' --mca memory ^patcher "${pml_ucx[@]}"
check "a program beside Open MPI's hooks over Soft-RoCE" a_program_is_served hbw '' --mca opal_common_ucx_opal_mem_hooks 1 "${pml_ucx[@]}"
check "a packaged program" a_packaged_program_is_served
check "a large heap" a_large_heap_is_split_evenly_or_refused
check "windows" windows_are_placed
check "windows over Soft-RoCE" windows_are_placed --mca osc ucx,sm "${any_ucx[@]}"
check "the symmetric heap" the_symmetric_heap_is_placed
check "the symmetric heap over Soft-RoCE" the_symmetric_heap_is_placed "${over_roce[@]}"
