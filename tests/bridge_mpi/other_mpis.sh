#!/bin/bash
# The bridge from C and Fortran: on the MPI that it was built for, and built again for those in
# MPOOL_OPEN_MPI_5 and MPOOL_MPICH. scripts/test installs conda-forge's there.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

export OMPI_CC=$CC MPICH_CC=$CC OMPI_FC=gfortran MPIR_CVAR_CH4_NETMOD=ucx
tests=$top_srcdir/tests/bridge_mpi
with_mpool=(-I"$top_srcdir/include" -L"$top_builddir/.libs" -lmpool "-Wl,-rpath,$top_builddir/.libs")

# choose own|open_mpi_5|mpich: sets `bin`, `link` and `launch`, and puts its mpool_run on PATH.
choose() {
    needs mpi
    [ -z "$SANITIZE" ] || skip "MPI is not built with the sanitizer"
    bin=$(dirname "$MPICC") link=() launch=("$MPIEXEC")
    [ "$1" != own ] || return 0
    local variable=MPOOL_${1^^}
    local prefix=${!variable:-}
    [ -x "${prefix:-absent}/bin/mpicc" ] || skip "no MPI in $variable; it comes from conda-forge, by micromamba"
    bin=$prefix/bin link=("-Wl,-rpath,$prefix/lib") launch=("$bin/mpiexec" -launcher fork -iface lo)
    if [ "$1" = mpich ]; then
        export MPICH_FC=$bin/gfortran
    else
        # It refuses to keep to the loopback interface, so it gets a network with no other.
        unset OMPI_MCA_oob_tcp_if_include
        export OMPI_MCA_btl=self,sm
        launch=(unshare -n sh -c 'ip link set lo up && exec "$@"' - "$bin/mpiexec" --oversubscribe)
        unshare -n ip link set lo up || skip "Open MPI 5 needs a network namespace to stay on this host"
    fi
    if [ ! -x "$scratch/$1/bin/mpool_run" ]; then
        mkdir build
        (cd build && "$top_srcdir/configure" -q --prefix="$scratch/$1" --enable-werror --disable-static \
            --with-mpi="$prefix" --without-{shmem,ompi,ucx,cuda,hwloc,memkind,uring,verbs} \
            CC="$CC" CFLAGS=-O0 && MAKEFLAGS='' make -s -j "$(nproc)" install)
    fi
    export PATH=$scratch/$1/bin:$PATH
    with_mpool=(-I"$top_srcdir/include" -L"$scratch/$1/lib" -lmpool "-Wl,-rpath,$scratch/$1/lib")
}

from_c() {
    choose "$1"
    "$bin/mpicc" "$tests/alloc_mem.c" "${with_mpool[@]}" "${link[@]}" -o alloc_mem
    exits 0 "${launch[@]}" -n 2 mpool_run ./alloc_mem system
    says 'all as expected'
    "$bin/mpicc" "$tests/windows.c" "${with_mpool[@]}" "${link[@]}" -o windows
    exits 0 "${launch[@]}" -n 2 mpool_run ./windows own
    says 'all as expected'
    exits 0 "${launch[@]}" -n 2 mpool_run --hints page_size=4K ./windows system
    says 'all as expected'
    exits 0 "${launch[@]}" -n 2 mpool_run --hints page_size=4K --mca mpool_base_mpi_windows none \
        ./windows own only
    "$bin/mpicc" "$tests/standard.c" "${with_mpool[@]}" "${link[@]}" -o standard
    local part
    for part in placed aligned created scratch errors session; do
        exits 0 "${launch[@]}" -n 2 mpool_run --hints page_size=4K ./standard "$part"
        says 'all as expected|has no sessions'
    done
}

# from_fortran MPI [COMPILER_OPTION]
from_fortran() {
    choose "$1"
    command -v gfortran || skip "gfortran is missing"
    "$bin/mpifort" "${@:2}" "$tests/memory.F90" "${link[@]}" -o memory
    exits 0 "${launch[@]}" -n 2 mpool_run --report --hints page_size=4K ./memory
    says 'all as expected'
    says "rank 1.*'mpool=system,size=1048576': 1 allocations.* 0 blocks"
    says "rank 1.*'page_size=4K': [12] allocations.* 0 blocks"
    exits 0 "${launch[@]}" -n 2 mpool_run --report --hints page_size=4K --mca mpool_base_mpi_windows all ./memory
    says 'all as expected'
    says "rank 1.*'page_size=4K': 1 allocations.* 0 blocks"
}

another_mpi_is_named() {
    choose own
    "$MPIEXEC" --version | grep -qi 'open' || skip "this build is not for Open MPI"
    local ours=$top_builddir/mpool_run
    choose mpich
    "$bin/mpicc" "$top_srcdir/examples/halo.c" "${link[@]}" -o halo
    exits 1 "$ours" ./halo 10
    says 'uses another MPI.*libmpi.so.12.*libmpi.so.40'
    exits badly "${launch[@]}" -n 1 "$ours" env ./halo 10
    says 'uses another MPI.*MPICH'
    "$bin/mpicc" -shared -fPIC "$top_srcdir/examples/halo.c" "${link[@]}" -o module.so
    exits badly "$ours" python3 -c 'import ctypes; ctypes.CDLL("./module.so")
exit(ctypes.CDLL(None).MPI_Init(None, None))'
    says 'uses another MPI.*libmpi.so.12'
}

another_release_of_the_same_mpi_is_named_and_served() {
    "$MPIEXEC" --version | grep -qi 'open' || skip "this build is not for Open MPI"
    choose open_mpi_5
    "$bin/mpicc" "$top_srcdir/examples/halo.c" "${link[@]}" -o halo
    exits 0 "${launch[@]}" -n 2 "$top_builddir/mpool_run" --report ./halo 10
    says 'warning: .*uses another MPI'
    says 'rank 1.*21 allocations'
}

# Containers often forbid it. Windows that MPI allocates don't need it.
without_cross_memory_attach() {
    choose "$1"
    "$CC" "$top_srcdir/tests/support/forbid_cma.c" -o forbid_cma
    "$bin/mpicc" "$tests/windows.c" "${with_mpool[@]}" "${link[@]}" -o windows
    "$bin/mpicc" "$tests/standard.c" "${with_mpool[@]}" "${link[@]}" -o standard
    exits 0 "${launch[@]}" -n 2 ./forbid_cma mpool_run --hints page_size=4K ./windows system
    says 'all as expected'
    exits 0 "${launch[@]}" -n 2 ./forbid_cma mpool_run --hints page_size=4K ./standard placed
    says 'all as expected'
}

for mpi in own open_mpi_5 mpich; do
    check "$mpi from C" from_c "$mpi"
    check "$mpi without cross-memory attach" without_cross_memory_attach "$mpi"
    check "$mpi from use mpi" from_fortran "$mpi"
    check "$mpi from use mpi_f08" from_fortran "$mpi" -DF08
done
check another_mpi_is_named another_mpi_is_named
check another_release_of_the_same_mpi_is_named_and_served another_release_of_the_same_mpi_is_named_and_served
