# `make bench` runs everything; `make bench ONLY="host mpi"` runs some sections.
BENCHMARKS = bench/range_shadow bench/host bench/habits bench/footprint bench/scale bench/soak bench/layers
BENCH_CFLAGS = $(AM_CFLAGS) -fno-plt
BENCH_LINK = $(AM_LDFLAGS) -no-install

bench_range_shadow_SOURCES = bench/range_shadow.c bench/range_workload.h bench/measure.h
bench_range_shadow_CFLAGS = $(BENCH_CFLAGS)
bench_range_shadow_LDFLAGS = $(BENCH_LINK)
bench_range_shadow_LDADD = libmpool.la -lm

bench_host_SOURCES = bench/host.c bench/pair.h bench/contenders.h
bench_host_CFLAGS = $(BENCH_CFLAGS)
bench_host_LDFLAGS = $(BENCH_LINK)
bench_host_LDADD = libmpool.la -lm -ldl

bench_habits_CFLAGS = $(BENCH_CFLAGS)
bench_habits_LDFLAGS = $(BENCH_LINK)
bench_habits_LDADD = libmpool.la -lm -ldl

bench_footprint_SOURCES = bench/footprint.c
bench_footprint_LDFLAGS = $(BENCH_LINK)
bench_footprint_LDADD = libmpool.la -lm

bench_layers_CFLAGS = $(BENCH_CFLAGS)
bench_layers_LDFLAGS = $(BENCH_LINK)
bench_layers_LDADD = libmpool.la -lm
bench_scale_LDFLAGS = $(BENCH_LINK)
bench_scale_LDADD = libmpool.la -lm
bench_soak_LDFLAGS = $(BENCH_LINK)
bench_soak_LDADD = libmpool.la -lm

if HAVE_PEERS
BENCHMARKS += bench/range_vma
bench_range_vma_SOURCES = bench/range_vma.cpp
bench_range_vma_LDADD = -lm
bench_range_vma_CPPFLAGS = $(PEERS_CPPFLAGS)
endif

if HAVE_CUDA
BENCHMARKS += bench/gpu
bench_gpu_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
bench_gpu_LDFLAGS = $(BENCH_LINK)
bench_gpu_LDADD = libmpool.la -lm -ldl
EXTRA_bench_gpu_DEPENDENCIES = tests/mpool_gpu/libcuda.la
endif

if HAVE_UCX
BENCHMARKS += bench/rcache
bench_rcache_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS)
bench_rcache_CFLAGS = $(BENCH_CFLAGS) -std=gnu11
bench_rcache_LDFLAGS = $(BENCH_LINK) $(UCX_LDFLAGS)
bench_rcache_LDADD = libmpool.la -lucs -lucm -lm
if HAVE_MPI
BENCHMARKS += bench/rcache_job
bench_rcache_job_SOURCES = bench/rcache.c
bench_rcache_job_CPPFLAGS = $(bench_rcache_CPPFLAGS) $(MPI_CPPFLAGS) -DIN_A_JOB
bench_rcache_job_CFLAGS = $(bench_rcache_CFLAGS)
bench_rcache_job_LDFLAGS = $(bench_rcache_LDFLAGS)
bench_rcache_job_LDADD = $(bench_rcache_LDADD) $(MPI_LIBS)
endif
endif

if HAVE_URING
BENCHMARKS += bench/pipeline
bench_pipeline_LDFLAGS = $(BENCH_LINK)
bench_pipeline_LDADD = examples/liburing_registrar.la libmpool.la -lm
endif

if HAVE_UCX
if HAVE_MPI
BENCHMARKS += bench/symheap
bench_symheap_CPPFLAGS = $(AM_CPPFLAGS) $(UCX_CPPFLAGS) $(MPI_CPPFLAGS)
bench_symheap_CFLAGS = $(BENCH_CFLAGS)
bench_symheap_LDFLAGS = $(BENCH_LINK)
bench_symheap_LDADD = examples/libucx_peers.la libmpool.la $(MPI_LIBS) -lm
endif
endif

if HAVE_SHMEM
BENCHMARKS += bench/shmem_alloc bench/shmem_access
bench_shmem_access_CPPFLAGS = $(bench_shmem_alloc_CPPFLAGS)
bench_shmem_access_LDFLAGS = $(bench_shmem_alloc_LDFLAGS)
bench_shmem_access_LDADD = $(bench_shmem_alloc_LDADD)
bench_shmem_alloc_CPPFLAGS = $(AM_CPPFLAGS) $(SHMEM_CPPFLAGS)
bench_shmem_alloc_LDFLAGS = $(BENCH_LINK) $(SHMEM_LDFLAGS)
bench_shmem_alloc_LDADD = $(SHMEM_LIBS) -lm
endif

BENCHMARKS += bench/unmap bench/small_malloc
bench_small_malloc_LDADD = -lm
bench_unmap_SOURCES = bench/unmap.c bench/idle_registrar.h
bench_unmap_LDFLAGS = $(BENCH_LINK)
bench_unmap_LDADD = libmpool.la -lm

if HAVE_MPI
BENCHMARKS += bench/mpi_alloc bench/mpi_window
bench_mpi_window_CPPFLAGS = $(bench_mpi_alloc_CPPFLAGS)
bench_mpi_window_LDFLAGS = $(bench_mpi_alloc_LDFLAGS)
bench_mpi_window_LDADD = $(bench_mpi_alloc_LDADD)
bench_mpi_alloc_SOURCES = bench/mpi_alloc.c
bench_mpi_alloc_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
bench_mpi_alloc_LDFLAGS = $(BENCH_LINK) $(MPI_LDFLAGS)
bench_mpi_alloc_LDADD = $(MPI_LIBS) -lm
endif

EXTRA_PROGRAMS += $(BENCHMARKS)
EXTRA_DIST += bench/run.py bench/harness.py bench/allocation.py bench/heap.py bench/registration.py \
    bench/devices.py bench/symmetric.py bench/tracing.py bench/endurance.py bench/programs.py \
    bench/inputs

.PHONY: bench benchmarks
benchmarks: all-am $(BENCHMARKS) tests/layer/workload
bench: benchmarks
	@PEERS='$(with_peers)' MPIEXEC='$(MPIEXEC)' OSHRUN='$(OSHRUN)' \
	    python3 -B $(srcdir)/bench/run.py $(ONLY)
