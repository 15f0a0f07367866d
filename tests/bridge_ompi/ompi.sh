#!/bin/bash
# The Open MPI component, turned on by MCA parameters alone.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

# shellcheck source=tests/support/other_mpi.sh
. "$top_srcdir/tests/support/other_mpi.sh"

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

# serves_open_mpi_5 COMPONENT INTERFACE
serves_open_mpi_5() {
    ln -sf "$1" .
    export OMPI_MCA_mca_base_component_path=$PWD:$prefix/lib/openmpi
    exits 0 "$bin/ompi_info"
    says "MCA mpool: mpool .*API v$2"
    "$bin/mpicc" "$top_srcdir/examples/halo.c" "${link[@]}" -o halo
    exits 0 "${launch[@]}" -n 2 --mca mpool_mpool_hints size=64M ./halo 10
    says 'all values arrived'
    says "rank 1.*'size=67108864': 21 allocations.* 0 blocks"
    never_says WARNING
    exits 0 "${launch[@]}" -n 2 --mca mpool_mpool_hints size=4K ./halo 10
    says 'WARNING 1: .*NOT served'
}

it_serves_open_mpi_5() {
    turn_on
    use_other_mpi open_mpi_5
    serves_open_mpi_5 "$top_builddir/.libs/mca_mpool_mpool.so" '3\.[01]\.0'
}

# No packaged Open MPI 5 has opal's headers. These are this one's, with the two changes of 3.1.0.
it_builds_for_interface_3_1_0() {
    turn_on
    use_other_mpi open_mpi_5
    local headers
    headers=$(pkg-config --variable=includedir ompi-c)/openmpi
    [ -d "$headers/opal" ] || skip "pkg-config doesn't know Open MPI's headers"
    mkdir -p five/include build
    cp -rL "$headers" five/include
    sed -i 's/VERSION_3_0_0/VERSION_3_1_0/; s/"mpool", 3, 0/"mpool", 3, 1/; / mpool_ft_event;/d' \
        five/include/openmpi/opal/mca/mpool/mpool.h
    cd build
    "$top_srcdir/configure" -q --enable-werror --with-ompi="$PWD/../five" CC="$CC" CFLAGS=-O0 \
        --without-{mpi,shmem,ucx,cuda,hwloc,memkind,uring,verbs}
    MAKEFLAGS='' make -s src/{bridge_ompi/mca_mpool_mpool_la-component,bridge_mpi/mca_mpool_mpool_la-pools}.lo
    "$CC" -shared src/bridge_*/.libs/*.o -L"$top_builddir/.libs" -lmpool -Wl,-z,nodelete -o mca_mpool_mpool.so
    cd ..
    serves_open_mpi_5 "$PWD/build/mca_mpool_mpool.so" '3\.1\.0'
}

for test in it_serves_open_mpi_5 it_builds_for_interface_3_1_0 it_shows_in_ompi_info it_serves_c_with_the_sites_hints \
    it_serves_fortran_and_passes_hints_on a_hidden_failure_is_loud; do
    check "$test" "$test"
done
