#!/bin/bash
# Runs on the test machine: unmodified programs on two ranks, one on each socket.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

programs=$top_builddir/tests/vm
over_roce=(-x 'UCX_TLS=rc_verbs,ud_verbs,self' -x UCX_UD_VERBS_ETH_DGID_CHECK=n)
export PMIX_MCA_gds=hash OMPI_MCA_plm_rsh_agent=''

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

check "windows" windows_are_placed
check "windows over Soft-RoCE" windows_are_placed --mca osc ucx,sm --mca opal_common_ucx_tls any \
    --mca opal_common_ucx_devices any "${over_roce[@]}"
check "the symmetric heap" the_symmetric_heap_is_placed
check "the symmetric heap over Soft-RoCE" the_symmetric_heap_is_placed "${over_roce[@]}"
