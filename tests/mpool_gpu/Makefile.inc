if HAVE_CHECK
if HAVE_CUDA
UNIT_TESTS += tests/mpool_gpu/suite
tests_mpool_gpu_suite_SOURCES = tests/mpool_gpu/pools.c tests/mpool_gpu/streams.c tests/mpool_gpu/sharing.c \
    tests/mpool_gpu/devices.c tests/mpool_gpu/common.h
tests_mpool_gpu_suite_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
endif
endif

if HAVE_CUDA
check_LTLIBRARIES += tests/mpool_gpu/libcuda.la
tests_mpool_gpu_libcuda_la_SOURCES = tests/mpool_gpu/double/context.c tests/mpool_gpu/double/memory.c \
    tests/mpool_gpu/double/streams.c tests/mpool_gpu/double/double.h tests/mpool_gpu/double/internal.h
tests_mpool_gpu_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
tests_mpool_gpu_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -shared -rpath /nowhere -version-info 1:0:0
endif

SHELL_TESTS += tests/bridge_python/python.sh
EXTRA_DIST += tests/bridge_python/allocators.py
