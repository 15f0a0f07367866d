#include "util/log.h"

#include "util/error.h"
#include "util/os.h"

#include <stdarg.h>
#include <stdio.h>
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
    char message[MPOOL_ERROR_MAX + 256];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    const char *kind = level == MPOOL_LOG_WARNING ? "warning: " : "";
    long rank = mpool_os_launcher_rank();
    if (rank >= 0)
        dprintf(STDERR_FILENO, "mpool[rank %ld]: %s%s\n", rank, kind, message);
    else
        dprintf(STDERR_FILENO, "mpool[pid %ld]: %s%s\n", (long)getpid(), kind, message);
}
