libmpool_la_SOURCES += src/monitor/module.c src/monitor/monitor.c src/monitor/monitor.h \
    src/monitor/userfaultfd.c
libmpool_la_SOURCES += src/rcache/cache.c src/rcache/cache.h src/rcache/contents.c \
    src/rcache/hit.c src/rcache/miss.c src/rcache/notices.c src/rcache/order.c src/rcache/order.h \
    src/rcache/region.c src/rcache/region.h src/rcache/registrar.c src/rcache/registrar.h
if HAVE_UCX
libmpool_la_SOURCES += src/monitor/ucm.c
else
libmpool_la_SOURCES += src/monitor/ucm_absent.c
endif
