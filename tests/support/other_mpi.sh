# shellcheck shell=bash disable=SC2034
# The MPIs in MPOOL_OPEN_MPI_5 and MPOOL_MPICH, where scripts/test installs conda-forge's.
export OMPI_CC=$CC MPICH_CC=$CC OMPI_FC=gfortran MPIR_CVAR_CH4_NETMOD=ucx

# use_other_mpi open_mpi_5|mpich: sets `prefix`, `bin`, `link` and `launch`, or skips.
use_other_mpi() {
    local variable=MPOOL_${1^^}
    prefix=${!variable:-}
    [ -x "${prefix:-absent}/bin/mpicc" ] || skip "no MPI in $variable; it comes from conda-forge, by micromamba"
    bin=$prefix/bin
    link=("-Wl,-rpath,$prefix/lib") launch=("$bin/mpiexec" -launcher fork -iface lo)
    if [ "$1" = mpich ]; then
        export MPICH_FC=$bin/gfortran
    else
        # It refuses to keep to the loopback interface, so it gets a network with no other.
        unset OMPI_MCA_oob_tcp_if_include
        export OMPI_MCA_btl=self,sm
        launch=(unshare -n sh -c 'ip link set lo up && exec "$@"' - "$bin/mpiexec" --oversubscribe)
        unshare -n ip link set lo up || skip "Open MPI 5 needs a network namespace to stay on this host"
    fi
}
