#!/bin/bash
# The monitor that listens to Open MPI's own hooks.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

in_a_job() {
    needs mpi
    [ -z "$SANITIZE" ] || skip "memory hooks and the sanitizers' interceptors exclude each other"
    grep -q 'pml: ucx' <(ompi_info) || skip "this is not an Open MPI with UCX"
    OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any \
        exits 0 "${MPIEXEC:-mpiexec}" -n 1 "$top_builddir/tests/monitor/ompi_job"
    never_says 'no hooks' || skip "this MPI has no memory hooks on"
}

check "releases are heard in the job, in the brk heap and after MPI_Finalize" in_a_job
