#!/bin/bash
# shellcheck source=tests/vm/tap.sh
. "$(dirname "$0")/../vm/tap.sh"
on_vm "check verbs ucx hwloc" tests/vm/rdma
