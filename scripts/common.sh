# shellcheck shell=bash disable=SC2034
# What the scripts share. They run from the repository's root, and write only under build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
jobs=$(nproc)

build_packages=(build-essential autoconf automake libtool pkg-config libmemkind-dev libhwloc-dev libucx-dev libopenmpi-dev
    openmpi-bin liburing-dev libibverbs-dev)

# Installs the Debian packages that are missing. Elsewhere, it only names them.
install_packages() {
    local package missing=() as_root=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian; going on in the hope that these are installed: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) = installed* ]] ||
            missing+=("$package")
    done
    [ "${#missing[@]}" -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "Installing ${missing[*]}"
    quietly install.log "${as_root[@]}" apt-get update
    quietly install.log "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}"
}

# conda_prefix NAME PACKAGE...: installs them in build/conda/NAME; fails without micromamba.
conda_prefix() {
    local prefix=$root/build/conda/$1
    shift
    [ -f "$prefix/complete" ] && return
    command -v micromamba >/dev/null || return 1
    echo "Installing $* from conda-forge"
    rm -rf "$prefix"
    quietly conda.log micromamba create -y -p "$prefix" -c conda-forge "$@" && touch "$prefix/complete"
}

# quietly LOG COMMAND...: shows the output only if the command fails.
quietly() {
    local log=$root/build/$1
    shift
    mkdir -p "$root/build"
    "$@" >"$log" 2>&1 || {
        tail -n 60 "$log" >&2
        return 1
    }
}

# build NAME CONFIGURE_OPTION...: configures and builds in build/NAME.
build() {
    local name=$1
    shift
    echo "Building in build/$name"
    [ -x configure ] || quietly autoreconf.log autoreconf -i || return
    mkdir -p "build/$name"
    if [ "$(cat "build/$name/options" 2>/dev/null)" != "options: $*" ]; then
        rm -rf "build/$name" && mkdir "build/$name"
        quietly "$name.log" env -C "build/$name" ../../configure "$@" || return
        echo "options: $*" >"build/$name/options"
    fi
    quietly "$name.log" make -C "build/$name" -j "$jobs"
}
