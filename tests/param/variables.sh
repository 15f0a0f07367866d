#!/bin/bash
# mpool_run sets the variables that parameter files give with -x.
# shellcheck source=tests/support/tap.sh disable=SC2154,SC2016
. "$(dirname "$0")/../support/tap.sh"

the_program_gets_the_strongest_value() {
    [ -z "$SANITIZE" ] || skip "the shell is not built with the sanitizer"
    echo '-x A=weak -x B="b c" -x MPOOL_MCA_mpool=system' >site.conf
    echo '-x A=first --mca mpool_system_priority 9 -x A=strong -x C' >user.conf
    export MPOOL_MCA_mpool_base_param_files=user.conf,site.conf
    A=shell C=kept exits 0 mpool_run sh -c 'echo "[$A|$B|$C|$MPOOL_MCA_mpool]"'
    says '^\[strong\|b c\|kept\|\]$'
    exits 0 mpool_info
    says 'site.conf:1: only mpool_run sets B'
    exits 1 mpool_run --mca mpool_base_env_list '=1' true
    says 'write NAME=VALUE'
}

check the_program_gets_the_strongest_value the_program_gets_the_strongest_value
