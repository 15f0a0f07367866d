#!/bin/bash
# Runtimes that use mpool come and go with dlopen, while their threads live on.
# shellcheck source=tests/support/tap.sh disable=SC2154
. "$(dirname "$0")/../support/tap.sh"

read -ra compile <<<"$CC $SANITIZE $LDFLAGS -pthread -I$top_srcdir/include"
sources=$top_srcdir/tests/base/unloading

# build NAME shared|static
build() {
    local link=(-L"$top_builddir/.libs" -lmpool "-Wl,-rpath,$top_builddir/.libs")
    if [ "$2" = static ]; then
        read -ra link <<<"$(sed -n 's/^Libs.private://p' "$top_builddir/mpool.pc")"
        link=("$top_builddir/.libs/libmpool.a" "-Wl,--exclude-libs,ALL" "${link[@]}")
    fi
    "${compile[@]}" -shared -fPIC "$sources/runtime.c" "${link[@]}" -o "$1.so"
}

two_runtimes() {
    build one "$1"
    build other "$2"
    "${compile[@]}" "$sources/host.c" -ldl -o host
    exits 0 ./host ./one.so ./other.so
    says 'all as expected'
}

check "two runtimes share the library" two_runtimes shared shared
check "one has a static copy" two_runtimes static shared
check "each has a static copy" two_runtimes static static

# a_constructor_uses_mpool DEPENDENCY HINTS
a_constructor_uses_mpool() {
    [ "$1" = plugin ] || needs "$1"
    [[ -z $SANITIZE || $2 != *ucm ]] || skip "memory hooks and the sanitizers' interceptors exclude each other"
    local source=$top_srcdir/tests/base/loader.c
    "${compile[@]}" -shared -fPIC -DLIBRARY "$source" -o library.so
    "${compile[@]}" -rdynamic "$source" -L"$top_builddir/.libs" -lmpool "-Wl,-rpath,$top_builddir/.libs" -ldl -o loader
    if [ "$1" = plugin ]; then
        "${compile[@]}" -shared -fPIC "$top_srcdir/examples/component/mpool_shm.c" -o shm.so
        export MPOOL_MCA_mpool_base_component_path=$PWD/shm.so
    fi
    exits 0 timeout 30 ./loader ./library.so "$2"
    says 'both finished'
}

check "a constructor, and loading a plugin" a_constructor_uses_mpool plugin mpool=shm
check "a constructor, and loading memkind" a_constructor_uses_mpool memkind mpool=memkind
check "a constructor, and loading hwloc's plugins" a_constructor_uses_mpool hwloc mpool=hwloc
check "a constructor, and loading UCP" a_constructor_uses_mpool ucx mpool=shadow,size=4M
check "a constructor, and loading UCM" a_constructor_uses_mpool ucx mpool=fake,monitor=ucm
