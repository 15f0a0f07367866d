#include "util/log.h"

#include "util/error.h"
#include "util/launcher.h"
#include "util/wait.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static atomic_int current_verbosity;

void mpool_log_set_verbosity(int verbosity)
{
    MPOOL_STORE(current_verbosity, verbosity);
}

void mpool_log(mpool_log_level_t level, const char *format, ...)
{
    if ((int)level > MPOOL_LOAD(current_verbosity))
        return;
    MPOOL_DEFER_CANCELLATION;
    char line[MPOOL_ERROR_MAX + 256];
    long rank = mpool_launcher_rank();
    int used =
        snprintf(line, sizeof line, "mpool[%s %ld]: %s", rank >= 0 ? "rank" : "pid",
                 rank >= 0 ? rank : (long)getpid(), level == MPOOL_LOG_WARNING ? "warning: " : "");
    va_list args;
    va_start(args, format);
    vsnprintf(line + used, sizeof line - (size_t)used, format, args);
    va_end(args);

    /* dprintf() would call malloc. */
    size_t length = strlen(line);
    line[length++] = '\n';
    TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, length));
}
