#!/bin/bash
# Runs cross-built unit tests on an emulated machine with Debian's kernel, and prints their TAP.
# arm64 has 4 KiB pages. Debian packages no Arm kernel with 64 KiB pages, but ppc64el's has them.
# Usage, in a build folder: tests/vm/foreign.sh arm64|ppc64el KERNEL_FOLDER TEST...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
architecture=$1 image=$2
shift 2
case $architecture in
arm64)
    triplet=aarch64-linux-gnu flavour=arm64 console=ttyAMA0
    machine=(qemu-system-aarch64 -machine virt -cpu neoverse-n1)
    ;;
ppc64el)
    triplet=powerpc64le-linux-gnu flavour=powerpc64le console=hvc0
    machine=(qemu-system-ppc64 -machine "pseries,x-vof=on" -cpu power9)
    ;;
*)
    echo "there is no machine for $architecture; name arm64 or ppc64el" >&2
    exit 2
    ;;
esac

# apt gets lists of its own here, so the host's architectures stay as they are.
fetch_kernel() (
    rm -rf "$image" && mkdir -p "$image/apt/lists/partial" && cd "$image/apt" && touch status
    options=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD")
    apt-get "${options[@]}" update
    apt-get "${options[@]}" download busybox-static \
        "$(apt-cache "${options[@]}" depends "linux-image-$flavour" | awk '/Depends: linux-image/ { print $2 }')"
    dpkg -x busybox-static*.deb .
    dpkg --fsys-tarfile linux-image*.deb | tar -x ./boot
    find . -name busybox -type f -path '*bin/*' -exec mv {} .. \;
    mv boot/vmlinu* ../kernel
    cd .. && rm -rf apt
)
[ -f "$image/kernel" ] || fetch_kernel >&2

job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT
mkdir -p "$job"/root/{bin,dev,lib,proc,sys,tmp,tests}
cp "$image/busybox" "$job/root/bin"
cp "$here/foreign_init.sh" "$job/root/init"
cp -P "/usr/$triplet"/lib/{ld*.so*,libc.so.*,libm.so.*,libgcc_s.so.*} .libs/libmpool.so* "$job/root/lib"
ln -s lib "$job/root/lib64"
for test in "$@"; do
    # What libtool leaves in the test's place may be a script.
    program=$(dirname "$test")/.libs/$(basename "$test")
    [ -f "$program" ] || program=$test
    install -D "$program" "$job/root/$test"
    echo "$test" >>"$job/root/tests/list"
done
(cd "$job/root" && find . | cpio --quiet -o -H newc) >"$job/initramfs"

timeout "${MPOOL_VM_SECONDS:-900}" "${machine[@]}" -accel tcg -smp 2 -m 3G -nic none \
    -nodefaults -display none -serial stdio -no-reboot -kernel "$image/kernel" -initrd "$job/initramfs" \
    -append "console=$console loglevel=1 panic=-1 mitigations=off cryptomgr.notests TEST_ONLY=${TEST_ONLY:-}" \
    </dev/null 2>&1 | sed -u 's/\r$//' | tee "$job/log"
grep -qx 'vm: end' "$job/log" && ! grep -q '^not ok' "$job/log"
