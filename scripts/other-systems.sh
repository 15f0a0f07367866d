# shellcheck shell=bash disable=SC2154,SC2016
# The stages of scripts/test that build for other systems. They add to its counts.

# Their libraries are packaged for this system alone.
without_vendors=(--without-{memkind,ucx,cuda,mpi,shmem,ompi,uring,verbs,valgrind,check} --enable-plain-tests)

# emulated_tests NAME: all but those that take minutes there, unless EMULATED_TESTS=all.
emulated_tests() {
    local slow='faults/suite|pool/limits|shadow/shadow|heap/stress|pool/reentry|reach/attachments'
    # With small pages, these spend their time in emulated page faults.
    [ "$1" != arm ] || slow+='|heap/growth|heap/caps|mpool_memkind/pmem'
    [ "${EMULATED_TESTS:-}" != all ] || slow=none
    make -s -C "build/$1" print-unit-tests | tr ' ' '\n' | grep -vxE "tests/($slow)"
}

# RHEL 8's 2.2 is not packaged. 2.0 lacks all that it lacks, and 2.4 is RHEL 9's.
install_old_hwlocs() {
    conda_prefix hwloc-2.0 libhwloc=2.0.3 && conda_prefix hwloc-2.4 libhwloc=2.4.1
}

# What needs a vendor's library is only compiled, with this system's headers for that library.
compile_vendors_parts() {
    local flags
    read -ra flags < <({ mpicc --showme:incdirs && echo /usr/include; } | xargs printf -- '-idirafter %s ' && echo)
    "$1" -std=c11 -D_GNU_SOURCE -fsyntax-only -Wall -Wextra -Wconversion -Werror -Wno-format-truncation \
        -Iinclude -Isrc -Ibuild/rhel8 "${flags[@]}" src/bridge_{mpi,ompi,shmem}/*.c src/mpool_memkind/source.c \
        src/mpool_shadow/segment.c src/symheap/keys.c src/util/ucp.c src/monitor/ucm.c
}

# gcc 8.5, and glibc 2.28 both to build with and to run on.
on_rhel8() {
    if ! { conda_prefix rhel8 gcc_linux-64=8.5 gxx_linux-64=8.5 sysroot_linux-64=2.28 && install_old_hwlocs; }; then
        echo "rhel8: skipped: its tools come from conda-forge, by micromamba"
        skipped=$((skipped + 1))
        return
    fi
    local tools=$root/build/conda/rhel8/bin/x86_64-conda-linux-gnu
    local hwloc=$root/build/conda/hwloc-2.0
    local glibc=$root/build/conda/rhel8/x86_64-conda-linux-gnu/sysroot/lib64
    suite rhel8 '$(UNIT_TESTS)' "${without_vendors[@]}" --with-hwloc="$hwloc" \
        CC="$tools-gcc" CXX="$tools-g++" CFLAGS=-O1 \
        LDFLAGS="-Wl,--dynamic-linker=$glibc/ld-linux-x86-64.so.2,-rpath,$glibc:$hwloc/lib,-rpath-link,$hwloc/lib"
    tally compile_vendors_parts "$tools-gcc"
}

# on_foreign_machine NAME ARCHITECTURE TRIPLET EMULATOR: the unit tests, on a real kernel.
on_foreign_machine() {
    local name=$1 log=$root/build/$1.log tests status=0 good bad left_out
    if ! { install_packages "gcc-$3" "libc6-dev-$2-cross" "$4" cpio &&
        build "$name" --host="$3" --enable-werror --without-hwloc "${without_vendors[@]}" CFLAGS=-O1 CXX=false &&
        quietly "$name.log" make -C "build/$name" -j "$jobs" check TESTS=; }; then
        failed=$((failed + 1))
        return
    fi
    mapfile -t tests < <(emulated_tests "$name")
    env -C "build/$name" "$root/tests/vm/foreign.sh" "$2" "$root/build/kernel-$2" "${tests[@]}" >"$log" 2>&1 ||
        status=$?
    grep -A 1 '^not ok' "$log" || [ "$status" = 0 ] || tail -n 30 "$log"
    sed -n 's/^ok .* # SKIP /skipped: /p' "$log" | sort | uniq -c
    read -r good bad left_out < <(awk -v status="$status" '/^ok .* # SKIP / { s++; next } /^ok / { p++ }
        /^not ok/ { f++ } END { print p + 0, f ? f : status != 0, s + 0 }' "$log")
    echo "$name: $(sed -n 's/.*vm: \(.*pages of.*\)/\1/p' "$log"): passed $good, failed $bad, skipped $left_out"
    passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + left_out))
}
