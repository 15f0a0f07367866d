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
