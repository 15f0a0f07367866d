# shellcheck shell=bash disable=SC2034
# TAP for the shell tests, which run in the build folder. Each check runs in a scratch folder.
# shellcheck source=/dev/null
. ./tests/config.sh
: "${top_srcdir:?}" "${top_builddir:?}"

scratch=$(mktemp -d)
number=0
trap 'rm -rf "$scratch"; echo "1..$number"' EXIT
export HOME=$scratch PATH="$top_builddir:$PATH"

# MPI stays on this host.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader \
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_rmaps_base_oversubscribe=1 UCX_TLS=self,sm

# check NAME COMMAND...: passes if the command, run under `set -e`, does. TEST_ONLY picks by name.
check() {
    local name=$1 status
    shift
    [[ $name = *${TEST_ONLY:-}* ]] || return 0
    number=$((number + 1))
    mkdir "$scratch/$number"
    (
        set -ex
        cd "$scratch/$number"
        "$@"
    ) >"$scratch/log" 2>&1 </dev/null
    status=$?
    if [ "$status" = 0 ]; then
        echo "ok $number - $name"
    elif [ "$status" = 77 ]; then
        echo "ok $number - $name # SKIP $(cat "$scratch/reason")"
    else
        echo "not ok $number - $name"
        tail -n 25 "$scratch/log" | sed 's/^/# /'
    fi
}

skip() {
    echo "$1" >"$scratch/reason"
    exit 77
}

# needs NAME: skips unless configure found that dependency.
needs() {
    local found=have_$1
    [ "${!found}" = yes ] || skip "built without $1"
}

# exits STATUS COMMAND...: the command exits so, or non-zero for `badly`. Output goes to `out`.
exits() {
    local expected=$1 status=0
    shift
    timeout 120 "$@" >out 2>&1 || status=$?
    cat out
    [ "$status" = "$expected" ] || { [ "$expected" = badly ] && [ "$status" != 0 ] && [ "$status" != 124 ]; }
}

says() {
    grep -qE -- "$1" out
}

never_says() {
    if says "$1"; then return 1; fi
}
