libmpool_la_SOURCES += src/monitor/module.c src/monitor/monitor.c src/monitor/monitor.h \
    src/monitor/hooks.c src/monitor/hooks.h src/monitor/mappings.c src/monitor/mappings.h \
    src/monitor/ompi.c src/monitor/userfaultfd.c src/monitor/userfaultfd.h \
    src/monitor/userfaultfd_kernel.c src/monitor/hearing.c
libmpool_la_SOURCES += src/rcache/layout.c src/rcache/unpinner.c src/rcache/unpinner.h
libmpool_la_SOURCES += src/rcache/cache.c src/rcache/cache.h src/rcache/contents.c \
    src/rcache/hit.c src/rcache/miss.c src/rcache/notices.c src/rcache/order.c src/rcache/order.h \
    src/rcache/region.c src/rcache/region.h src/rcache/registrar.c src/rcache/registrar.h
if HAVE_UCX
libmpool_la_SOURCES += src/monitor/ucm.c
else
libmpool_la_SOURCES += src/monitor/ucm_absent.c
endif
