noinst_PROGRAMS = examples/hello
examples_hello_LDADD = libmpool.la
EXTRA_DIST += examples/component/Makefile examples/component/mpool_shm.c examples/cmake

if HAVE_PMR
noinst_PROGRAMS += examples/containers
examples_containers_SOURCES = examples/containers.cpp
examples_containers_CXXFLAGS = -std=c++17 -Wall -Wextra -Wconversion $(WERROR) $(SANITIZE)
examples_containers_LDADD = libmpool.la
endif

if HAVE_MPI
noinst_PROGRAMS += examples/halo
examples_halo_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
examples_halo_LDADD = $(MPI_LIBS)
noinst_PROGRAMS += examples/one_copy examples/stencil
examples_stencil_CPPFLAGS = $(MPI_CPPFLAGS)
examples_stencil_LDADD = $(MPI_LIBS)
examples_one_copy_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
examples_one_copy_LDADD = libmpool.la $(MPI_LIBS)
endif

noinst_LTLIBRARIES =
if HAVE_URING
noinst_LTLIBRARIES += examples/liburing_registrar.la
examples_liburing_registrar_la_SOURCES = examples/uring_registrar.c examples/uring_registrar.h
examples_liburing_registrar_la_LIBADD = -luring
endif
if HAVE_VERBS
noinst_LTLIBRARIES += examples/libverbs_registrar.la
examples_libverbs_registrar_la_SOURCES = examples/verbs_registrar.c examples/verbs_registrar.h
examples_libverbs_registrar_la_LIBADD = -libverbs
endif

EXTRA_DIST += examples/saxpy.cu
if HAVE_NVCC
check_DATA = examples/saxpy
CLEANFILES += examples/saxpy
examples/saxpy: examples/saxpy.cu libmpool.la
	$(AM_V_GEN)$(NVCC) -I$(srcdir)/include $(srcdir)/examples/saxpy.cu -L.libs -lmpool -o $@
endif

if HAVE_UCX
noinst_LTLIBRARIES += examples/libucx_peers.la
examples_libucx_peers_la_SOURCES = examples/ucx_peers.c examples/ucx_peers.h
examples_libucx_peers_la_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS)
examples_libucx_peers_la_LIBADD = $(UCX_LDFLAGS) -lucp -lucs
if HAVE_MPI
noinst_PROGRAMS += examples/hash_table
examples_hash_table_SOURCES = examples/hash_table.c examples/mpi_team.h
examples_hash_table_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS) $(MPI_CPPFLAGS)
examples_hash_table_LDADD = examples/libucx_peers.la libmpool.la $(MPI_LIBS)
endif
endif
