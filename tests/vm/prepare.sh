#!/bin/bash
# Makes the test machine's kernel, modules and initramfs from Debian's packages.
# Usage: tests/vm/prepare.sh FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"
PATH=$PATH:/usr/sbin

fetch_kernel() {
    local package offset
    rm -rf package ./*.deb
    apt-cache show linux-image-amd64 >/dev/null 2>&1 || apt-get update
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
    apt-get download "$package" || { apt-get update && apt-get download "$package"; }
    dpkg -x ./*.deb package
    rm ./*.deb
    [ -d package/lib ] || ln -s usr/lib package/lib
    depmod -b package "$(basename package/lib/modules/*)"
    # Unpacked here, since the emulator would take seconds over it at every boot.
    offset=$(LC_ALL=C grep -abo $'\xfd7zXZ' package/boot/vmlinuz-* | awk -F: 'NR == 1 { print $1 }')
    xz -dc --single-stream < <(tail -c +$((offset + 1)) package/boot/vmlinuz-*) >kernel.part
    mv kernel.part kernel
}

[ -f kernel ] || fetch_kernel
rm -rf root
mkdir -p root/{boot/modules,dev,etc,proc,sys,tmp,usr,run,mnt/pmem,mnt/small}
cp /bin/busybox root/boot/
cp "$here/init.sh" root/init
for name in bin sbin lib lib64; do ln -s "usr/$name" "root/$name"; done
modprobe -C /dev/null -d package -S "$(basename package/lib/modules/*)" --show-depends -a virtio_pci \
    9pnet_virtio 9p virtio_net nfit nd_pmem dax_pmem device_dax kmem crc32c_generic ext4 \
    crc32_generic dummy ib_uverbs rdma_rxe | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        cp "$module" root/boot/modules/
        basename "$module" >>root/boot/order
    done
(cd root && find . | cpio --quiet -o -H newc) >initramfs
