#!/bin/bash
# The OpenSHMEM bridge under oshrun, and the symmetric heap's example under mpiexec.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

# Debian's OpenSHMEM crashes at exit with the patcher on.
export OMPI_MCA_memory=^patcher
program=$top_builddir/tests/bridge_shmem/shmem

job() {
    needs shmem
    [ -z "$SANITIZE" ] || skip "OpenSHMEM's fixed addresses and hooks exclude the sanitizers"
    local status=$1
    shift
    exits "$status" "$OSHRUN" -n 2 mpool_run "$@"
}

an_unmodified_program_is_served() {
    SHMEM_SYMMETRIC_SIZE=0.29296875g job 0 --report "$program"
    says 'all as expected'
    says 'shmem_malloc failed: out of memory for 1 bytes.*300 MiB reserved.*SHMEM_SYMMETRIC_SIZE'
    says 'shmem_free failed: no live block'
    says 'rank 1.*shmem pool.*peak 300 MiB'
}

the_size_hint_sizes_the_heap_behind_a_script() {
    job 0 --bridge shmem --hints size=300M,type=dram env "$program"
    never_says 'warning: .*--bridge shmem'
    says 'all as expected'
}

every_way_to_start_is_served() {
    for way in thread legacy; do
        job 0 --hints size=300M "$program" "$way"
        says 'all as expected'
    done
}

checking_mode_names_the_ranks() {
    job 0 --mca mpool_base_symheap_check yes "$program" differ
    says 'malloc for 100 bytes; rank 1 called malloc for 101 bytes'
    says 'rank 0, which called destroy; rank 1 called malloc for 7 bytes'
}

placement_is_never_ignored() {
    job badly --hints page_size=4K "$program"
    says 'start-up failed: OpenSHMEM places its own heap.*takes no page_size hint'
    never_says 'all as expected'
    job badly --hints page_size=4K,fallback=yes,size=300M "$program"
    says 'start-up failed: OpenSHMEM places its own heap.*takes no page_size hint'
    job badly env "$program"
    says 'warning: .*--bridge shmem'
    SHMEM_SYMMETRIC_SIZE=lots job badly "$program"
    says "SHMEM_SYMMETRIC_SIZE: hint size is 'lots'"
    needs memkind
    job badly --mca mpool memkind "$program"
    says 'choose the component memkind'
}

the_hash_table_finds_every_key() {
    needs mpi
    needs ucx
    [ -z "$SANITIZE" ] || skip "memory hooks and the sanitizers' interceptors exclude each other"
    exits 0 "$MPIEXEC" -n 4 "$top_builddir/examples/hash_table"
    says 'looked up 32000 keys: 0 wrong'
}

for test in an_unmodified_program_is_served the_size_hint_sizes_the_heap_behind_a_script \
    every_way_to_start_is_served \
    checking_mode_names_the_ranks placement_is_never_ignored the_hash_table_finds_every_key; do
    check "$test" "$test"
done
