#!/bin/bash
# Runs a command, as root and in the current folder, on the emulated test machine, and exits as it
# does. The host's /usr, /etc, source tree and current folder are there, read-only.
# Usage: MPOOL_VM_IMAGE=FOLDER tests/vm/run.sh COMMAND [ARG]...
#
#   node 0  CPU 0, 2.5 GiB DRAM, a 1 GiB page    node 2  256 MiB HBW, beside CPU 0
#   node 1  CPU 1, 512 MiB DRAM, eth0, /mnt/pmem node 3  256 MiB HBW, beside CPU 1
#   node 4  DAX memory used as RAM, beside CPU 0; nodes 0 to 3 reserve 32 MiB of 2 MiB pages each
set -euo pipefail
image=${MPOOL_VM_IMAGE:?name the folder that tests/vm/prepare.sh filled}
job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT
printf 'cd %q && exec env%s\n' "$PWD" "$(printf ' %q' "$@")" >"$job/command"
printf '%s\n' /usr /etc "$(cd "$(dirname "$0")/../.." && pwd)" "$PWD" >"$job/folders"

options=()
share() {
    options+=(-virtfs "local,path=${2//,/,,},mount_tag=$1,security_model=none,readonly=on")
}
share job "$job"
index=0
while read -r folder; do share "host$((index++))" "$folder"; done <"$job/folders"

sizes=(2560M 512M 256M 256M)
home=(0 1 0 1 0)
bandwidth=(100G 100G 400G 400G 20G)
latency=(80 80 110 110 300)
distance=(10 10 13 13 17)
for node in 0 1 2 3; do
    options+=(-object "memory-backend-ram,id=m$node,size=${sizes[node]}")
    options+=(-numa "node,nodeid=$node,memdev=m$node,initiator=${home[node]}")
done
options+=(-numa "node,nodeid=4,initiator=0")
for cpu in 0 1; do options+=(-numa "cpu,node-id=$cpu,socket-id=$cpu"); done
for from in 0 1 2 3 4; do
    for to in 0 1 2 3 4; do
        remote=$((home[from] != home[to]))
        far=$((distance[from] > distance[to] ? distance[from] : distance[to]))
        options+=(-numa "dist,src=$from,dst=$to,val=$((from == to ? 10 : far + 11 * remote))")
        [ "$from" -lt 2 ] || continue
        link="hmat-lb,initiator=$from,target=$to,hierarchy=memory,data-type=access"
        options+=(-numa "$link-latency,latency=$((latency[to] + 100 * remote))")
        options+=(-numa "$link-bandwidth,bandwidth=$([ "$remote" = 1 ] && echo 10G || echo "${bandwidth[to]}")")
    done
done

timeout "${MPOOL_VM_SECONDS:-900}" qemu-system-x86_64 -accel tcg -cpu max -nic none -nodefaults \
    -display none -serial stdio -no-reboot -machine pc,hmat=on,nvdimm=on -smp 2,sockets=2 \
    -m 3584M,slots=2,maxmem=8G "${options[@]}" \
    -object memory-backend-ram,id=disk,size=128M -device nvdimm,memdev=disk,node=1 \
    -object memory-backend-ram,id=kmem,size=384M -device nvdimm,memdev=kmem,node=4 \
    -device pxb,id=far,bus_nr=64,numa_node=1 -device virtio-net-pci,bus=far,addr=1,romfile= \
    -kernel "$image/kernel" -initrd "$image/initramfs" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off hugepagesz=1G hugepages=0:1" \
    </dev/null 2>&1 | awk '
        { sub(/\r$/, "") }
        /vm: begin$/ { running = 1; next }
        match($0, /vm: status [0-9]+$/) {
            if (RSTART > 1) print substr($0, 1, RSTART - 1)
            status = $NF; running = 0; next
        }
        running { print; fflush(); next }
        { boot = boot $0 "\n" }
        END {
            if (status != "") exit status
            print boot "the test machine stopped before the command ended" >"/dev/stderr"
            exit 125
        }'
