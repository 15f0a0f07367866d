# shellcheck shell=bash
# For a test whose TAP comes from a program on the test machine.
# shellcheck source=/dev/null
. ./tests/config.sh

# on_vm DEPENDENCIES COMMAND...
on_vm() {
    local reason='' name found
    for name in $1; do
        found=have_$name
        [ "${!found}" = yes ] || reason="built without $name"
    done
    command -v qemu-system-x86_64 >/dev/null || reason="QEMU is missing"
    [ -f "${MPOOL_VM_IMAGE:-}/initramfs" ] || reason="no test machine in MPOOL_VM_IMAGE"
    [ -z "${SANITIZE:-}" ] || reason="the sanitizers' shadow memory would fill the test machine"
    if [ -n "$reason" ]; then
        printf '1..1\nok 1 - on the test machine # SKIP %s\n' "$reason"
        exit
    fi
    shift
    exec "${top_srcdir:?}/tests/vm/run.sh" "$@"
}
