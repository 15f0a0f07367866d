#!/bin/busybox sh
# shellcheck shell=dash
# The first process of foreign.sh's machine: it runs each test in /tests/list, and powers off.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
echo "vm: $(uname -m), pages of $(awk '/^KernelPageSize/ { print $2; exit }' /proc/self/smaps) KiB"
while read -r test; do
    start=$(date +%s)
    TEST_GENERATIONS=1 "$test" </dev/null || echo "not ok - $test exited with $?"
    echo "vm: $test took $(($(date +%s) - start)) s"
done </tests/list
echo "vm: end"
poweroff -f
