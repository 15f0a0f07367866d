#!/boot/busybox sh
# shellcheck shell=dash
# The test machine's only process: mounts the host's folders, sets the hardware up, runs the job.
/boot/busybox mkdir /boot/bin
/boot/busybox --install -s /boot/bin
export PATH=/boot/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/shm /boot/job
for folder in /tmp /run /dev/shm; do mount -t tmpfs tmpfs "$folder"; done
mount -t tmpfs -o size=8M tmpfs /mnt/small
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
while read -r module; do insmod "/boot/modules/$module"; done </boot/order

share() {
    mkdir -p "$2"
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$1" "$2"
}
share job /boot/job
index=0
while read -r folder; do
    share "host$index" "$folder"
    index=$((index + 1))
done </boot/job/folders

region_on_node() {
    for region in /sys/bus/nd/devices/region*; do
        [ "$(cat "$region/target_node")" != "$1" ] || echo "${region##*region}"
    done
}

set_up_memory() {
    for node in 0 1 2 3; do
        echo 16 >"/sys/devices/system/node/node$node/hugepages/hugepages-2048kB/nr_hugepages"
    done
    disk=$(region_on_node 1)
    ram=$(region_on_node 4)
    /usr/bin/ndctl create-namespace -f -e "namespace$disk.0" -m fsdax &&
        /usr/sbin/mkfs.ext4 -q -b 4096 -m 0 "/dev/pmem$disk" &&
        mount -t ext4 -o dax "/dev/pmem$disk" /mnt/pmem &&
        /usr/bin/ndctl create-namespace -f -e "namespace$ram.0" -m devdax &&
        echo offline >/sys/devices/system/memory/auto_online_blocks &&
        /usr/bin/daxctl reconfigure-device --mode=system-ram "dax$ram.0"
}

# Soft-RoCE, on a link that leads nowhere.
set_up_rdma() {
    /usr/bin/ip link set lo up &&
        /usr/bin/ip link add d0 type dummy &&
        /usr/bin/ip address add 192.0.2.1/24 dev d0 &&
        /usr/bin/ip link set d0 up &&
        /usr/bin/rdma link add rxe0 type rxe netdev d0
}

if { set_up_memory && set_up_rdma; } >/tmp/setup.log 2>&1; then
    echo "vm: begin"
    PATH=/usr/bin:/usr/sbin HOME=/tmp /usr/bin/bash /boot/job/command </dev/null
    echo "vm: status $?"
else
    cat /tmp/setup.log
fi
reboot -f
