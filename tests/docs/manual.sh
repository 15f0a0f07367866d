#!/bin/bash
# Runs the manual's commands of mpool's tools as they are written, with an example as ./app.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

commands_in() {
    sed -nE '/^...sh$/,/^...$/{/^(mpool_(info|run|trace)|(mpiexec|oshrun) .*mpool_run) /p; /^mpool_info$/p}' "$1"
}

commands_work() {
    needs mpi
    [ -z "$SANITIZE" ] || skip "the malloc bridge is not built with a sanitizer"
    local app=examples/stencil command
    if commands_in "$1" | grep -q oshrun; then
        needs shmem
        app=tests/bridge_shmem/shmem
        export OMPI_MCA_memory=^patcher SHMEM_SYMMETRIC_SIZE=300M
    fi
    if commands_in "$1" | grep -q hbw; then
        needs memkind
        export MEMKIND_HBW_NODES=0
    fi
    ln -s "$top_builddir/$app" app
    while read -r command; do
        command=${command/#mpiexec/$MPIEXEC}
        exits 0 bash -c "${command/#oshrun/$OSHRUN}" </dev/null
    done < <(commands_in "$1")
}

links_lead_somewhere() {
    local page target
    for page in "$top_srcdir"/README.md "$top_srcdir"/docs/*.md; do
        while IFS='#' read -r target heading; do
            target=${target:+$(dirname "$page")/$target}
            [ -e "${target:=$page}" ]
            [ -z "$heading" ] || sed -n 's/^#* //p' "$target" | tr -d '`,:' | tr 'A-Z ' 'a-z-' | grep -qx -- "$heading"
        done < <(grep -oE '\]\([a-zA-Z./#-]+\)' "$page" | tr -d '()]')
    done
}

for page in "$top_srcdir"/README.md "$top_srcdir"/docs/*.md; do
    [ -z "$(commands_in "$page")" ] || check "the commands of ${page##*/}" commands_work "$page"
done
check "links lead somewhere" links_lead_somewhere
