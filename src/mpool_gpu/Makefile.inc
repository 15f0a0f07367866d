libmpool_la_SOURCES += src/mpool_gpu/component.c src/mpool_gpu/create.h src/mpool_gpu/sharing.c
if HAVE_CUDA
libmpool_la_SOURCES += src/mpool_gpu/create.c src/mpool_gpu/driver.c src/mpool_gpu/driver.h \
    src/mpool_gpu/exports.c src/mpool_gpu/growing.c src/mpool_gpu/imports.c src/mpool_gpu/memory.c \
    src/mpool_gpu/memory.h src/mpool_gpu/pending.c src/mpool_gpu/pending.h src/mpool_gpu/pool.c \
    src/mpool_gpu/pool.h src/mpool_gpu/sharing.h src/mpool_gpu/streams.c
else
libmpool_la_SOURCES += src/mpool_gpu/absent.c
endif
