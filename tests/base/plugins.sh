#!/bin/bash
# Plugins, through the example component.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

build_plugin() {
    "$CC" -shared -fPIC -I"$top_srcdir/include" "$@"
}

example=$top_srcdir/examples/component/mpool_shm.c

the_example_serves_a_program() {
    build_plugin "$example" -o mpool_shm.so
    serves_a_program
}

the_first_releases_example_still_does() {
    "$CC" -shared -fPIC -I"$top_srcdir/abi/0.1" "$top_srcdir/abi/0.1/mpool_shm.c" -o mpool_shm.so
    serves_a_program
    exits 0 env MPOOL_MCA_mpool_base_default_hints=locked=no,size=4K,fallback=yes "$top_builddir/examples/hello"
    says 'going on in plain DRAM'
}

serves_a_program() {
    export MPOOL_MCA_mpool_base_component_path=$PWD MPOOL_MCA_mpool_shm_label=mine
    exits 0 mpool_info --all --parsable --hints locked=no
    says '^mca:mpool:shm:query:selected:true$'
    says '^mca:mpool:shm:param:mpool_shm_label:value:mine$'
    exits 0 env MPOOL_MCA_mpool=shm "$top_builddir/examples/hello"
    says 'from shm'
}

strays_are_refused_with_a_reason() {
    echo 'not a library' >text.so
    echo 'int other;' | build_plugin -x c - -o other.so
    sed 's/\.create = create/&, .interface_version = 99/' "$example" | build_plugin -x c - -o new.so
    exits 0 env MPOOL_MCA_mpool_base_component_path="$PWD" mpool_info
    says "text.so is refused: it can't be loaded"
    says 'other.so is refused: it is no plugin'
    says 'new.so is refused: .*interface version 99'
    exits 1 env MPOOL_MCA_mpool_base_component_path=other.so mpool_info
    says 'names other.so: it is no plugin'
    exits 1 env MPOOL_MCA_mpool_base_component_path="$PWD/absent" mpool_info
    says 'absent: No such file'
}

for test in the_example_serves_a_program the_first_releases_example_still_does \
    strays_are_refused_with_a_reason; do
    check "$test" "$test"
done
