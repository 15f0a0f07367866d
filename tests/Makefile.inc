TEST_EXTENSIONS = .sh
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
SH_LOG_DRIVER = $(LOG_DRIVER)
AM_LOG_DRIVER_FLAGS = --comments
AM_SH_LOG_DRIVER_FLAGS = --comments

# UCX installs its hooks when it is loaded, and they clash with the sanitizers'.
AM_TESTS_ENVIRONMENT = test -z '$(SANITIZE)' || export UCX_MEM_EVENTS=no;

SHELL_TESTS = tests/tools.sh tests/plugins.sh tests/mpi.sh tests/vm_placement.sh \
    tests/vm_rdma.sh tests/vm_symheap.sh tests/shmem.sh tests/other_ucx.sh tests/traces.sh \
    tests/debugging.sh tests/ompi.sh tests/other_mpis.sh tests/lifetimes.sh
UNIT_TESTS =
TESTS = $(UNIT_TESTS) $(SHELL_TESTS)
EXTRA_DIST += $(SHELL_TESTS) tests/install.sh tests/support/tap.sh tests/vm/init.sh tests/vm/prepare.sh \
    tests/vm/run.sh tests/vm/tap.sh tests/stored tests/mpi/memory.F90 tests/fuzz \
    tests/unloading tests/mpi/overflow.c
check_SCRIPTS = tests/config.sh
check_PROGRAMS += $(UNIT_TESTS)

check_PROGRAMS += tests/audit/workload
tests_audit_workload_LDADD = libmpool.la
tests_audit_workload_LDFLAGS = $(AM_LDFLAGS) -no-install

if HAVE_CHECK
check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_SOURCES = tests/support/harness.c tests/support/harness.h \
    tests/support/sealed.c tests/support/sealed.h tests/support/backends.c tests/support/backends.h \
    tests/support/ledger.c tests/support/ledger.h tests/support/releases.c tests/support/releases.h
tests_libsupport_la_SOURCES += tests/support/run.h tests/support/run_check.c tests/support/driver.h
tests_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
EXTRA_DIST += tests/support/run_plain.c
tests_libsupport_la_LIBADD = $(CHECK_LIBS)

UNIT_TESTS += tests/conformance tests/shadow tests/params tests/selection tests/pools tests/heap \
    tests/placement tests/pmem tests/rcache tests/attachments tests/fake tests/stress tests/limits \
    tests/misuse tests/reentry tests/first_and_last tests/fault_suite
tests_fault_suite_SOURCES = tests/faults/scenarios.c tests/faults/inject.c tests/faults/inject.h
tests_fault_suite_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) $(HWLOC_CPPFLAGS) $(UCX_CPPFLAGS)
tests_fault_suite_LDADD = $(LDADD)
tests_fault_suite_LDFLAGS = $(AM_LDFLAGS) -static -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc \
    -Wl,--wrap=aligned_alloc,--wrap=strdup,--wrap=realpath,--wrap=tsearch,--wrap=free,--wrap=mmap \
    -Wl,--wrap=munmap,--wrap=posix_fallocate,--wrap=eventfd,--wrap=dlopen,--wrap=dlsym \
    -Wl,--wrap=pthread_create,--wrap=pthread_key_create,--wrap=pthread_setspecific \
    -Wl,--wrap=pthread_atfork,--wrap=hwloc_topology_init,--wrap=hwloc_topology_load
check_PROGRAMS += tests/vm/placement
tests_params_LDFLAGS = $(AM_LDFLAGS) -static
if HAVE_CUDA
UNIT_TESTS += tests/gpu_suite
tests_gpu_suite_SOURCES = tests/gpu/pools.c tests/gpu/streams.c tests/gpu/sharing.c tests/gpu/common.h
tests_gpu_suite_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
endif
if HAVE_UCX
UNIT_TESTS += tests/symheap
tests_fault_suite_LDADD += examples/libucx_peers.la
tests_symheap_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS)
tests_symheap_LDADD = examples/libucx_peers.la $(LDADD)
endif
if HAVE_URING
UNIT_TESTS += tests/uring
tests_uring_LDADD = examples/liburing_registrar.la $(LDADD)
endif
if HAVE_VERBS
check_PROGRAMS += tests/vm/rdma
tests_vm_rdma_LDADD = examples/libverbs_registrar.la $(LDADD)
endif
endif

if HAVE_CUDA
check_LTLIBRARIES += tests/gpu/libcuda.la
tests_gpu_libcuda_la_SOURCES = tests/gpu/double/context.c tests/gpu/double/memory.c \
    tests/gpu/double/streams.c tests/gpu/double/double.h tests/gpu/double/internal.h
tests_gpu_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
tests_gpu_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -shared -rpath /nowhere -version-info 1:0:0
endif

if HAVE_MPI
check_PROGRAMS += tests/mpi/alloc_mem tests/mpi/alloc_mem_linked tests/mpi/monitor \
    tests/mpi/device tests/mpi/windows
tests_mpi_windows_CPPFLAGS = $(tests_mpi_alloc_mem_CPPFLAGS)
tests_mpi_windows_LDADD = $(tests_mpi_alloc_mem_linked_LDADD)
tests_mpi_device_CPPFLAGS = $(tests_mpi_alloc_mem_CPPFLAGS)
tests_mpi_device_LDADD = $(tests_mpi_alloc_mem_linked_LDADD)
tests_mpi_monitor_SOURCES = tests/mpi/monitor.c tests/mpi/require.h
tests_mpi_monitor_CPPFLAGS = $(tests_mpi_alloc_mem_CPPFLAGS)
tests_mpi_monitor_LDADD = $(tests_mpi_alloc_mem_LDADD) -ldl
tests_mpi_alloc_mem_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
tests_mpi_alloc_mem_LDADD = libmpool.la $(MPI_LIBS)
tests_mpi_alloc_mem_linked_SOURCES = tests/mpi/alloc_mem.c
tests_mpi_alloc_mem_linked_CPPFLAGS = $(tests_mpi_alloc_mem_CPPFLAGS)
tests_mpi_alloc_mem_linked_LDADD = libmpool_mpi.la libmpool.la $(MPI_LIBS)
endif

if HAVE_SHMEM
check_PROGRAMS += tests/mpi/shmem
tests_mpi_shmem_CPPFLAGS = $(SHMEM_CPPFLAGS)
tests_mpi_shmem_LDADD = $(SHMEM_LIBS)
endif
