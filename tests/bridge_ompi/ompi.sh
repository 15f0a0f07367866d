#!/bin/bash
# The Open MPI component, turned on by MCA parameters alone.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

export MPOOL_MCA_mpool_base_report=yes
halo=$top_builddir/examples/halo

turn_on() {
    needs ompi
    needs mpi
    [ -z "$SANITIZE" ] || skip "Open MPI is not built with the sanitizer"
    ln -s "$top_builddir/.libs/mca_mpool_mpool.so" .
    OMPI_MCA_mca_base_component_path=$PWD:$(ompi_info --path pkglibdir --parsable | cut -d: -f3)
    export OMPI_MCA_mca_base_component_path LD_LIBRARY_PATH=$top_builddir/.libs
}

it_shows_in_ompi_info() {
    turn_on
    exits 0 ompi_info --param mpool mpool --level 9
    says 'MCA mpool: mpool '
    says 'mpool_mpool_hints'
    nm -D --defined-only mca_mpool_mpool.so | awk '$3 !~ /gcov|mangle_path/ { print $3 }' |
        diff - <(echo mca_mpool_mpool_component)
}

it_serves_c_with_the_sites_hints() {
    turn_on
    exits 0 "$MPIEXEC" -n 2 --mca mpool_mpool_hints size=64M "$halo" 10
    says 'all values arrived'
    says "rank 1.*'size=67108864': 21 allocations.* 0 blocks"
    never_says WARNING
    exits 0 "$MPIEXEC" -n 2 --mca mpool_mpool_priority 0 "$halo" 10
    never_says '[1-9][0-9]* allocations'
}

it_serves_fortran_and_passes_hints_on() {
    turn_on
    command -v gfortran || skip "gfortran is missing"
    for option in -UF08 -DF08; do
        "$(dirname "$MPICC")/mpifort" "$option" "$top_srcdir/tests/bridge_mpi/memory.F90" -o memory
        exits 0 "$MPIEXEC" -n 2 ./memory
        says 'all as expected'
        says "rank 1.*'mpool=system,size=1048576': 1 allocations.* 0 blocks"
    done
}

a_hidden_failure_is_loud() {
    turn_on
    exits 0 "$MPIEXEC" -n 2 --mca mpool_mpool_hints size=4K "$halo" 10
    says 'WARNING 1: .*NOT served.*raise the hint size=.*uses malloc'
    exits 0 "$MPIEXEC" -n 2 --mca mpool_mpool_hints mpool=system,type=hbw "$halo" 10
    says 'WARNING 1: .*does not offer type=hbw'
    exits badly "$MPIEXEC" -n 2 --mca mpool_mpool_hints size=4K --mca mpool_mpool_abort_on_failure 1 "$halo" 10
    says 'raise the hint size=; stopping'
}

for test in it_shows_in_ompi_info it_serves_c_with_the_sites_hints \
    it_serves_fortran_and_passes_hints_on a_hidden_failure_is_loud; do
    check "$test" "$test"
done
