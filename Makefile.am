ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wformat=2 $(NO_TRUNCATION_WARNING) \
    $(NO_INITIALISER_WARNING) $(WERROR) $(SANITIZE)
STRICT = $(AM_CFLAGS) -Wpedantic -Wconversion -Wstrict-prototypes -Wmissing-prototypes
AM_LDFLAGS = -pthread $(SANITIZE)
# For the programs that name nothing else, which are the unit tests.
LDADD = tests/libsupport.la libmpool.la

lib_LTLIBRARIES =
bin_PROGRAMS =
check_LTLIBRARIES =
check_PROGRAMS =
EXTRA_PROGRAMS =
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST = LICENSE README.md abi docs scripts

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = mpool.pc

cmakedir = $(libdir)/cmake/mpool
cmake_DATA = mpool-config.cmake mpool-config-version.cmake
CLEANFILES += $(cmake_DATA)
EXTRA_DIST += cmake
FILL_IN = $(AM_V_GEN)sed -e 's|[@]libdir@|$(libdir)|; s|[@]includedir@|$(includedir)|' \
    -e 's|[@]HWLOC_LIBS@|$(HWLOC_LIBS)|; s|[@]PACKAGE_VERSION@|$(PACKAGE_VERSION)|'
mpool-config.cmake: cmake/mpool-config.cmake.in Makefile
	$(FILL_IN) $(srcdir)/cmake/$@.in >$@
mpool-config-version.cmake: cmake/mpool-config-version.cmake.in Makefile
	$(FILL_IN) $(srcdir)/cmake/$@.in >$@

include src/Makefile.inc
include tools/Makefile.inc
include examples/Makefile.inc
include tests/Makefile.inc
include bench/Makefile.inc

.PHONY: print-lint-flags
print-lint-flags:
	@echo $(MPI_CPPFLAGS) $(OMPI_CPPFLAGS) $(SHMEM_CPPFLAGS) $(CUDA_CPPFLAGS)
