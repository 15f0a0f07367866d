#!/bin/bash
# Full means NULL without MADV_POPULATE_WRITE too.
# shellcheck source=tests/vm/tap.sh
. "$(dirname "$0")/../vm/tap.sh"
on_vm "check memkind hwloc" env 'TEST_ONLY=full_means_null: mpool=hwloc' tests/support/forbid_populate \
    tests/vm/placement
