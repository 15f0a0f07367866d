bin_PROGRAMS += mpool_info mpool_run mpool_trace
dist_man1_MANS = man/mpool_info.1 man/mpool_run.1 man/mpool_trace.1
mpool_info_SOURCES = tools/mpool_info.c tools/info_output.c tools/info_output.h \
    tools/cli.c tools/cli.h
mpool_info_CFLAGS = $(STRICT)
mpool_info_LDADD = libmpool.la
mpool_run_SOURCES = tools/mpool_run.c tools/preload.c tools/preload.h tools/needed.c \
    tools/needed.h tools/cli.c tools/cli.h
mpool_run_CFLAGS = $(STRICT)
mpool_run_LDADD = libmpool.la -ldl
TRACE_FILES = tools/trace/blocks.c tools/trace/blocks.h tools/trace/commands.h \
    tools/trace/history.c tools/trace/history.h tools/trace/player.c tools/trace/player.h \
    tools/trace/plot.c tools/trace/ranks.c tools/trace/ranks.h \
    tools/trace/reader.c tools/trace/reader.h tools/trace/replay.c \
    tools/trace/report.c tools/trace/segment_map.c tools/trace/segment_map.h tools/trace/sizing.c \
    tools/trace/sizing.h tools/trace/svg.c tools/trace/svg.h tools/cli.c tools/cli.h
mpool_trace_SOURCES = tools/mpool_trace.c $(TRACE_FILES)
mpool_trace_CFLAGS = $(STRICT)
mpool_trace_LDADD = libmpool.la
