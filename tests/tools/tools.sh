#!/bin/bash
# mpool_info, mpool_run, and what the libraries export.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

info_shows_the_winner_and_the_reasons() {
    needs memkind
    exits 0 env MEMKIND_HBW_NODES=0 mpool_info --hints type=hbw
    says '^system +50 +declines: does not offer type=hbw'
    says '^Selected: memkind'
    exits 1 env MEMKIND_HBW_NODES=900 mpool_info --hints mpool=memkind,type=hbw
    says "MEMKIND_HBW_NODES is '900'"
    exits 1 mpool_info --hints mpool=system,type=hbw
    says 'no component accepts'
}

info_refuses_bad_input() {
    exits 1 mpool_info --hints tipe=hbw
    says 'did you mean type'
    exits 1 mpool_info --hints size=100
    says '^mpool_info: size=100 .*give at least'
    exits 2 mpool_info type=hbw
    exits 2 mpool_info --json --parsable
    exits 1 sh -c 'mpool_info >/dev/full'
    exits 0 mpool_info --help
}

info_shows_values_and_sources() {
    echo 'mpool_system_priority = 7' >params
    export MPOOL_MCA_mpool_base_param_files=params MPOOL_MCA_mpool_base_idle_keep=1M
    exits 0 mpool_info --all
    says 'mpool_base_idle_keep = "1M" \(environment\)'
    exits 0 mpool_info --all --parsable
    says '^mca:mpool:system:param:mpool_system_priority:value:7$'
    says '^mca:mpool:system:param:mpool_system_priority:source:file params:1$'
}

a_stored_parameter_file_means_the_same() {
    MPOOL_MCA_mpool_base_param_files=$top_srcdir/tests/stored/params.v1.conf exits 0 mpool_info --all --parsable
    never_says "warning:"
    for setting in 'mpool:value:\^fake' 'default_hints:value:type=dram, size=8G' 'idle_keep:value:1.5G' \
        'system_priority:value:0x10' 'base_report:value:no' 'system:query:priority:16'; do
        says "$setting\$"
    done
}

users_text_stays_text_in_json() {
    command -v python3 || skip "python3 is missing"
    mpool_info --all --json --hints $'mpool=system,dir=a"\\\n\xff\xc3\xa9' >out || true
    python3 -c 'import json; d = json.load(open("out"))
assert d["hints"].endswith("a\"\\\n\ufffd\xe9") and d["params"][0]["name"] == "mpool"
assert d["components"][0]["accepts"] is False'
}

run_passes_parameters_arguments_and_status_on() {
    [ -z "$SANITIZE" ] || skip "a sanitized bridge can't be preloaded into the shell"
    # shellcheck disable=SC2016
    exits 7 mpool_run --hints size=1G --mca mpool system -- \
        sh -c 'echo "$MPOOL_MCA_mpool_base_default_hints $MPOOL_MCA_mpool $1"; exit 7' - '--a $b'
    says '^size=1G system --a [$]b$'
    exits 0 mpool_run --report "$top_builddir/examples/hello"
    says "system pool '': 1 allocations"
}

hints_with_a_plus_add_to_the_sites() {
    echo 'mpool_base_default_hints = size=1G,idle_keep=1M' >site
    export MPOOL_MCA_mpool_base_param_files=site
    exits 0 mpool_info --hints +page_size=4K
    says '^  site$'
    says 'mpool-mca-params-override.conf \(absent\)$'
    [ -z "$SANITIZE" ] || skip "a sanitized bridge can't be preloaded into the shell"
    exits 0 mpool_run --report --hints +size=2G --hints +page_size=4K "$top_builddir/examples/hello"
    says "pool 'idle_keep=1048576,page_size=4K,size=2147483648'"
    exits 0 mpool_run --report --hints size=2G "$top_builddir/examples/hello"
    says "pool 'size=2147483648'"
}

a_parameter_given_to_open_mpi_is_warned_of() {
    OMPI_MCA_mpool_base_default_hints=type=hbw OMPI_MCA_mpool=hugepage exits 0 mpool_info
    [ "$(grep -c 'warning: .*was given to Open MPI.*after mpool_run' out)" = 1 ]
}

run_refuses_what_can_not_start() {
    exits 2 mpool_run
    exits 2 mpool_run --mca mpool
    exits 127 mpool_run ./absent
    exits 1 mpool_run --hints mpool=system,type=hbw touch ran
    says 'does not offer type=hbw'
    [ ! -e ran ]
}

only_the_headers_names_are_exported() {
    grep -hoE '^MPOOL_API [^(]*\(' "$top_srcdir"/include/mpool/*.h | grep -oE 'mpool_\w+\($' |
        tr -d '(' | sort >declared
    nm -D --defined-only "$top_builddir/.libs/libmpool.so" | awk '$2 != "A" { print $3 }' |
        sed 's/@.*//' | sort | diff declared -
    nm -g --defined-only "$top_builddir/.libs/libmpool.a" | awk 'NF == 3 { print $3 }' |
        grep -vE '^(mpool_|__odr_asan)' >out || true
    never_says .
}

the_stub_driver_is_named() {
    needs cuda
    local stub=$cuda_home/lib64/stubs/libcuda.so
    [ -f "$stub" ] || skip "the toolkit's stub is missing"
    ln -s "$stub" libcuda.so.1
    exits 1 env LD_LIBRARY_PATH="$PWD" mpool_info --hints type=cuda:device
    says "the toolkit's stub"
}

the_cuda_example_runs() {
    [ -x "$top_builddir/examples/saxpy" ] || skip "it is built with nvcc, and without sanitizers"
    [ -e /dev/nvidiactl ] || skip "its kernels need a real GPU"
    exits 0 env LD_LIBRARY_PATH="$top_builddir/.libs" "$top_builddir/examples/saxpy"
}

the_containers_example_runs() {
    [ -x "$top_builddir/examples/containers" ] || skip "it needs a C++17 compiler"
    exits 0 "$top_builddir/examples/containers"
    says 'the sum is 500000500000, in a system pool'
    MPOOL_MCA_mpool_base_default_hints=size=1M exits 1 "$top_builddir/examples/containers"
    says 'raise the hint size='
}

the_man_pages_name_every_option() {
    for tool in mpool_info mpool_run mpool_trace; do
        for option in $("$tool" --help | grep -oE -- ' --[a-z]+'); do
            grep -qF -- "${option//-/\\-}" "$top_srcdir/man/$tool.1"
        done
    done
}

the_reference_page_is_current() {
    command -v python3 || skip "python3 is missing"
    "$top_srcdir/scripts/reference" mpool_info | diff "$top_srcdir/docs/parameters.md" -
}

for test in the_stub_driver_is_named the_cuda_example_runs the_containers_example_runs \
    the_man_pages_name_every_option a_stored_parameter_file_means_the_same \
    the_reference_page_is_current info_shows_the_winner_and_the_reasons info_refuses_bad_input \
    info_shows_values_and_sources users_text_stays_text_in_json \
    run_passes_parameters_arguments_and_status_on run_refuses_what_can_not_start \
    hints_with_a_plus_add_to_the_sites a_parameter_given_to_open_mpi_is_warned_of \
    only_the_headers_names_are_exported; do
    check "$test" "$test"
done
