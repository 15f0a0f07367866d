/* Messages on stderr, one write each, so that the lines of many ranks don't mix. */
#ifndef MPOOL_UTIL_LOG_H
#define MPOOL_UTIL_LOG_H

#include "util/compiler.h"

/* A message shows when `mpool_base_verbose` is at least its level. */
typedef enum {
    MPOOL_LOG_REPORT = -1,
    MPOOL_LOG_WARNING = 0,
    MPOOL_LOG_SELECTION = 1,
    MPOOL_LOG_SEGMENTS = 2
} mpool_log_level_t;

void mpool_log_set_verbosity(int verbosity);
void mpool_log(mpool_log_level_t level, const char *format, ...) MPOOL_PRINTF(2);

#endif
