#!/bin/bash
# shellcheck source=tests/vm/tap.sh
. "$(dirname "$0")/../vm/tap.sh"
on_vm "check memkind hwloc" tests/vm/placement
