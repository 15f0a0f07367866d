#!/bin/bash
# shellcheck source=tests/vm/tap.sh disable=SC2154
. "$(dirname "$0")/../vm/tap.sh"
on_vm "mpi shmem memkind hwloc ucx" TEST_ONLY="${TEST_ONLY:-}" "$top_srcdir/tests/vm/jobs.sh"
