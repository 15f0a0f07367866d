#!/bin/bash
# shellcheck source=tests/vm/tap.sh
. "$(dirname "$0")/../vm/tap.sh"
on_vm "check ucx" UCX_TLS=rc_verbs,ud_verbs UCX_UD_VERBS_ETH_DGID_CHECK=n TEST_ONLY="2 processes" \
    tests/symheap/symheap
