pkginclude_HEADERS = include/mpool/component.h include/mpool/heap.h include/mpool/info.h \
    include/mpool/mpool.h include/mpool/param.h \
    include/mpool/placement.h include/mpool/rcache.h include/mpool/gpu.h \
    include/mpool/symheap.h include/mpool/shadow.h include/mpool/status.h \
    include/mpool/memory_resource.hpp

# nodelete: threads that used the library run its destructors, even after dlclose().
lib_LTLIBRARIES += libmpool.la
libmpool_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/src -DMPOOL_SYSCONFDIR='"$(sysconfdir)"' \
    $(MEMKIND_CPPFLAGS) $(HWLOC_CPPFLAGS) $(UCX_CPPFLAGS) $(CUDA_CPPFLAGS) $(VALGRIND_CPPFLAGS)
libmpool_la_CFLAGS = $(STRICT) -fvisibility=hidden -fno-semantic-interposition -falign-functions=64
libmpool_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,nodelete \
    -Wl,--version-script=$(srcdir)/src/libmpool.map $(MEMKIND_LDFLAGS) $(HWLOC_LDFLAGS) $(UCX_LDFLAGS)
libmpool_la_LIBADD = -ldl $(HWLOC_LIBS)
EXTRA_libmpool_la_DEPENDENCIES = src/libmpool.map
EXTRA_DIST += src/libmpool.map

nodist_libmpool_la_SOURCES = src/base/builtin.c
libmpool_la_SOURCES = src/util/callout.c src/util/callout.h src/util/compiler.h \
    src/util/error.c src/util/error.h src/util/fork.c \
    src/util/fork.h src/util/library.c src/util/library.h src/util/list.h src/util/log.c \
    src/util/log.h src/util/number.c src/util/number.h src/util/os.c src/util/os.h \
    src/util/radix.c src/util/radix.h \
    src/util/sized.c src/util/sized.h src/util/text.c src/util/text.h
libmpool_la_SOURCES += src/shadow/extents.c src/shadow/extents.h src/shadow/shadow.c \
    src/shadow/shadow_internal.h
libmpool_la_SOURCES += src/audit/debugger.c src/audit/debugger.h src/audit/leaks.c \
    src/audit/leaks.h src/audit/ledger.c src/audit/ledger.h src/audit/trace.c src/audit/trace.h \
    src/audit/trace_file.c src/audit/trace_file.h
libmpool_la_SOURCES += src/base/audit.c src/base/audit.h src/base/audit_block.c
libmpool_la_SOURCES += src/base/address_map.c src/base/address_map.h src/base/backend.c \
    src/base/backend.h src/base/block.c src/base/block.h src/base/hints.c src/base/hints.h \
    src/base/lifecycle.c src/base/listeners.c src/base/listeners.h src/base/nesting.c \
    src/base/nesting.h src/base/option.c src/base/option.h src/base/param_file.c \
    src/base/params.c src/base/params.h src/base/plugin.c src/base/pool.c src/base/pool.h \
    src/base/registry.c src/base/registry.h src/base/report.c src/base/report.h \
    src/base/request.c src/base/request.h src/base/runtime.c src/base/runtime.h \
    src/base/select.c src/base/select.h src/base/settings.c src/base/settings.h \
    src/base/sysconfdir.c
libmpool_la_SOURCES += src/heap/alloc.c src/heap/alloc.h src/heap/cache.c src/heap/cache.h \
    src/heap/gaps.c src/heap/gaps.h \
    src/heap/depot.c src/heap/depot.h \
    src/heap/central.c src/heap/central.h src/heap/fast_path.c src/heap/heap_internal.h \
    src/heap/module.c src/heap/page_map.c src/heap/page_map.h src/heap/range.c src/heap/range.h \
    src/heap/records.c src/heap/records.h src/heap/segment.c src/heap/segment.h \
    src/heap/size_class.h src/heap/span.h src/heap/threads.c src/heap/threads.h
libmpool_la_SOURCES += src/pages/locate.c src/pages/machine.c src/pages/machine.h \
    src/pages/numa.c src/pages/numa.h src/pages/pages.c src/pages/pages.h \
    src/pages/place.c src/pages/place.h
libmpool_la_SOURCES += src/mpool_system/component.c
libmpool_la_SOURCES += src/mpool_memkind/component.c src/mpool_memkind/kinds.c \
    src/mpool_memkind/kinds.h src/mpool_memkind/pmem.c src/mpool_memkind/pmem.h \
    src/mpool_memkind/source.h
if HAVE_MEMKIND
libmpool_la_SOURCES += src/mpool_memkind/source.c
else
libmpool_la_SOURCES += src/mpool_memkind/absent.c
endif
libmpool_la_SOURCES += src/mpool_hwloc/component.c src/mpool_hwloc/plan.h
if HAVE_HWLOC
libmpool_la_SOURCES += src/mpool_hwloc/plan.c src/mpool_hwloc/topology.c src/mpool_hwloc/topology.h
else
libmpool_la_SOURCES += src/mpool_hwloc/absent.c
endif
libmpool_la_SOURCES += src/rcache/attachment.c src/rcache/cache.c src/rcache/cache.h \
    src/rcache/contents.c src/rcache/hit.c src/rcache/miss.c src/rcache/notices.c \
    src/rcache/order.c src/rcache/order.h src/rcache/region.c src/rcache/region.h \
    src/rcache/registrar.c src/rcache/registrar.h
libmpool_la_SOURCES += src/mpool_fake/component.c src/monitor/monitor.c src/monitor/monitor.h \
    src/monitor/patches.c src/monitor/patches.h src/monitor/ucx_loader.c \
    src/monitor/ucx_loader.h src/monitor/userfaultfd.c
libmpool_la_SOURCES += src/mpool_shadow/collectives.c src/mpool_shadow/component.c \
    src/mpool_shadow/peers.c src/mpool_shadow/segment.h src/mpool_shadow/symheap_internal.h \
    src/mpool_shadow/team.c
if HAVE_UCX
libmpool_la_SOURCES += src/monitor/ucm.c src/mpool_shadow/segment.c
else
libmpool_la_SOURCES += src/monitor/ucm_absent.c src/mpool_shadow/absent.c
endif
libmpool_la_SOURCES += src/mpool_gpu/component.c src/mpool_gpu/create.h
if HAVE_CUDA
libmpool_la_SOURCES += src/mpool_gpu/create.c src/mpool_gpu/driver.c src/mpool_gpu/driver.h \
    src/mpool_gpu/exports.c src/mpool_gpu/growing.c src/mpool_gpu/imports.c \
    src/mpool_gpu/memory.c src/mpool_gpu/memory.h src/mpool_gpu/pending.c \
    src/mpool_gpu/pending.h src/mpool_gpu/pool.c src/mpool_gpu/pool.h src/mpool_gpu/sharing.h \
    src/mpool_gpu/streams.c
else
libmpool_la_SOURCES += src/mpool_gpu/absent.c
endif

if HAVE_MPI
lib_LTLIBRARIES += libmpool_mpi.la
libmpool_mpi_la_SOURCES = src/bridge_mpi/bridge.h src/bridge_mpi/errors.c \
    src/bridge_mpi/lifetime.c src/bridge_mpi/memory.c src/bridge_mpi/pools.c \
    src/bridge_mpi/pools.h src/bridge_mpi/program.c src/bridge_mpi/program.h \
    src/bridge_mpi/windows.c
libmpool_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
libmpool_mpi_la_CFLAGS = $(STRICT) -fvisibility=hidden -fno-plt
libmpool_mpi_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 $(MPI_LDFLAGS)
libmpool_mpi_la_LIBADD = libmpool.la $(MPI_LIBS) -ldl
endif

# nodelete: Open MPI frees blocks through the component after unloading it.
if HAVE_OMPI
ompicomponentdir = $(pkglibdir)/openmpi
ompicomponent_LTLIBRARIES = mca_mpool_mpool.la
mca_mpool_mpool_la_SOURCES = src/bridge_ompi/component.c src/bridge_mpi/pools.c
mca_mpool_mpool_la_CPPFLAGS = $(AM_CPPFLAGS) $(OMPI_CPPFLAGS)
mca_mpool_mpool_la_CFLAGS = $(STRICT) -fvisibility=hidden
mca_mpool_mpool_la_LDFLAGS = $(AM_LDFLAGS) -module -avoid-version -shared -Wl,-z,nodelete
mca_mpool_mpool_la_LIBADD = libmpool.la
# Installing relinks it to the installed libmpool. The variable keeps Automake's own rule.
install_ompi_component = install-ompicomponentLTLIBRARIES
$(install_ompi_component): install-libLTLIBRARIES
endif

if HAVE_SHMEM
lib_LTLIBRARIES += libmpool_shmem.la
libmpool_shmem_la_SOURCES = src/bridge_shmem/bridge.c src/bridge_shmem/sizing.c \
    src/bridge_shmem/sizing.h
libmpool_shmem_la_CPPFLAGS = $(AM_CPPFLAGS) $(SHMEM_CPPFLAGS)
libmpool_shmem_la_CFLAGS = $(STRICT) -fvisibility=hidden -fno-plt
libmpool_shmem_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 $(SHMEM_LDFLAGS)
libmpool_shmem_la_LIBADD = libmpool.la $(SHMEM_LIBS)
endif
