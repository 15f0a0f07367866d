AC_PREREQ([2.69])
AC_INIT([mpool], [0.2.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall tar-ustar])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_LANG_PUSH([C++])
mpool_saved_CXXFLAGS=$CXXFLAGS CXXFLAGS="$CXXFLAGS -std=c++17"
AC_CHECK_HEADER([memory_resource], [], [], [ ])
CXXFLAGS=$mpool_saved_CXXFLAGS
AC_LANG_POP([C++])
AM_CONDITIONAL([HAVE_PMR], [test "$ac_cv_header_memory_resource" = yes])
AC_PROG_AWK
AM_PROG_AR
LT_INIT([pic-only])
AM_CONDITIONAL([SHARED], [test "$enable_shared" = yes])
PKG_PROG_PKG_CONFIG
AC_CHECK_SIZEOF([void *])
AC_CHECK_HEADER([linux/membarrier.h], [], [ac_cv_sizeof_void_p=0])
AS_IF([test "$ac_cv_sizeof_void_p" != 8], [AC_MSG_ERROR([mpool needs 64-bit Linux])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])
# Messages are cut off on purpose. Older clangs lack the warning, and object to its name.
mpool_saved_CFLAGS=$CFLAGS CFLAGS="$CFLAGS -Werror -Wformat -Wno-format-truncation"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])],
    [AC_SUBST([NO_TRUNCATION_WARNING], [-Wno-format-truncation])])
CFLAGS=$mpool_saved_CFLAGS
# Before 12, gcc may take the fields that a designated initialiser leaves out for a mistake.
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#if __GNUC__ < 12 && !defined __clang__
#error
#endif]])], [], [AC_SUBST([NO_INITIALISER_WARNING], [-Wno-missing-field-initializers])])
AC_ARG_ENABLE([sanitizer], [AS_HELP_STRING([--enable-sanitizer=LIST],
    [build with -fsanitize=LIST, such as address,undefined or thread])], [], [enable_sanitizer=no])
AS_IF([test "$enable_sanitizer" != no],
    [SANITIZE="-fsanitize=$enable_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZE])
AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZE"])
AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug],
    [check invariants, and abort on a broken one (default: with a sanitizer)])],
    [], [enable_debug=${SANITIZE:+yes}])
AS_IF([test "$enable_debug" = yes], [AC_SUBST([DEBUG_CPPFLAGS], [-DMPOOL_DEBUG])])

MPOOL_SUMMARY([system component], [yes])
MPOOL_DEPENDENCY([memkind], [memkind component],
    [AC_CHECK_HEADER([memkind.h], [have_memkind=yes])],
    [memkind.h is missing (Debian: libmemkind-dev)])

MPOOL_DEPENDENCY([hwloc], [hwloc component],
    [AC_CHECK_DECL([hwloc_topology_set_io_types_filter],
        [AC_CHECK_LIB([hwloc], [hwloc_topology_init], [have_hwloc=yes HWLOC_LIBS=-lhwloc])],
        [], [@%:@include <hwloc.h>])],
    [hwloc 2.0 or later is missing (Debian: libhwloc-dev)])
AC_SUBST([HWLOC_LIBS])

MPOOL_SUMMARY([fake component, rcache], [yes])
MPOOL_DEPENDENCY([ucx], [shadow component, ucm monitor],
    [AC_CHECK_HEADER([ucm/api/ucm.h], [AC_CHECK_HEADER([ucp/api/ucp.h], [have_ucx=yes])])],
    [UCX's headers are missing (Debian: libucx-dev)])
MPOOL_DEPENDENCY([uring], [io_uring example],
    [AC_CHECK_LIB([uring], [io_uring_register_buffers_sparse], [have_uring=yes])],
    [liburing 2.2 or later is missing (Debian: liburing-dev)])
MPOOL_DEPENDENCY([verbs], [verbs example],
    [AC_CHECK_HEADER([infiniband/verbs.h], [have_verbs=yes])],
    [libibverbs is missing (Debian: libibverbs-dev)])

AC_ARG_VAR([CUDA_HOME], [the CUDA Toolkit's folder (default: the one that nvcc belongs to)])
AS_CASE([$with_cuda], [""|yes|no|auto], [cuda_home=$($SHELL "$srcdir/scripts/cuda-home")], [cuda_home=$with_cuda])
AC_SUBST([cuda_home])
AC_PATH_PROG([NVCC], [nvcc], [], [$cuda_home/bin:$PATH])
AM_CONDITIONAL([HAVE_NVCC], [test -n "$NVCC" && test "$with_cuda" != no && test -z "$SANITIZE"])
MPOOL_DEPENDENCY([cuda], [gpu component],
    [for folder in "$cuda_home" "$cuda_home"/targets/*; do
         AS_IF([test -f "$folder/include/cuda.h"], [CUDA_CPPFLAGS="-isystem $folder/include"; break])
     done
     CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
     AC_CHECK_DECL([cuStreamGetId], [have_cuda=yes], [], [@%:@include <cuda.h>])],
    [$cuda_home has no cuda.h of CUDA 12 or later (set CUDA_HOME to the CUDA Toolkit)])

AC_ARG_VAR([MPICC], [the MPI compiler wrapper that the bridge is built for])
MPOOL_DEPENDENCY([mpi], [MPI bridge],
    [AC_PATH_PROG([MPICC], [mpicc], [false], [$with_mpi/bin:$PATH])
     AC_PATH_PROG([MPIEXEC], [mpiexec], [false], [$(dirname "$MPICC"):$PATH])
     MPOOL_WRAPPER_FLAGS([$MPICC], [MPI])
     AC_CHECK_HEADER([mpi.h], [AC_CHECK_FUNC([PMPI_Alloc_mem], [have_mpi=yes])])],
    [no working mpicc (Debian: libopenmpi-dev)])

MPOOL_DEPENDENCY([ompi], [Open MPI component],
    [AS_IF([test -z "$OMPI_CPPFLAGS"],
         [OMPI_CPPFLAGS=$($PKG_CONFIG --cflags-only-I ompi-c 2>/dev/null | sed 's/^-I/-isystem /; s/ -I/ -isystem /g')],
         [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $with_ompi/include/openmpi"])
     CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS"
     AC_CHECK_DECL([MCA_MPOOL_BASE_VERSION_3_1_0], [have_ompi=yes],
         [AC_CHECK_DECL([MCA_MPOOL_BASE_VERSION_3_0_0], [have_ompi=yes], [],
             [@%:@include <opal/mca/mpool/mpool.h>])],
         [@%:@include <opal/mca/mpool/mpool.h>])],
    [the development headers of Open MPI 4 or 5 are missing (Debian: libopenmpi-dev)])

AC_ARG_VAR([OSHCC], [the OpenSHMEM compiler wrapper that the bridge is built for])
MPOOL_DEPENDENCY([shmem], [OpenSHMEM bridge],
    [AC_PATH_PROG([OSHCC], [oshcc], [false], [$with_shmem/bin:$PATH])
     AC_PATH_PROG([OSHRUN], [oshrun], [false], [$(dirname "$OSHCC"):$PATH])
     MPOOL_WRAPPER_FLAGS([$OSHCC], [SHMEM])
     AC_CHECK_HEADER([pshmem.h], [AC_CHECK_FUNC([pshmem_init], [have_shmem=yes])])],
    [no working oshcc (Debian: libopenmpi-dev)])

MPOOL_DEPENDENCY([valgrind], [Valgrind annotations],
    [AC_CHECK_HEADER([valgrind/memcheck.h], [have_valgrind=yes])],
    [valgrind/memcheck.h is missing (Debian: valgrind)])

MPOOL_DEPENDENCY([check], [unit tests],
    [PKG_CHECK_MODULES([CHECK], [check >= 0.13], [have_check=yes], [:])],
    [Check is missing (Debian: check)])
AC_ARG_ENABLE([plain-tests], [AS_HELP_STRING([--enable-plain-tests],
    [where Check is missing, run the unit tests with a small runner of mpool's own])])
AS_IF([test "$enable_plain_tests,$have_check" = yes,no],
    [AC_DEFINE([WITHOUT_CHECK], [1], [The unit tests use run_plain.c])
     MPOOL_SUMMARY([unit tests without Check], [yes])])
AM_CONDITIONAL([UNIT_SUITES], [test "$have_check" = yes || test "$enable_plain_tests" = yes])

MPOOL_DEPENDENCY([peers], [benchmark peers UMF and VMA],
    [AC_CHECK_HEADER([umf.h], [AC_CHECK_HEADER([vulkan/vulkan.h], [have_peers=yes])])],
    [umf.h or vulkan.h is missing (scripts/bench installs them)])
AC_SUBST([with_peers])

AC_SUBST([MPOOL_COMPONENTS], ["X(system) X(memkind) X(hwloc) X(shadow) X(gpu) X(fake)"])
AC_CONFIG_FILES([Makefile mpool.pc src/init/builtin.c tests/config.sh])
AC_OUTPUT

AS_ECHO(["
mpool $PACKAGE_VERSION, to be installed in $prefix
$mpool_summary
"])
