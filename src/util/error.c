#include "util/error.h"

#include "util/compiler.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static MPOOL_THREAD_LOCAL mpool_status_t last_status;
/* On the heap, to keep thread-local data small. Without it, the status speaks for itself. */
static MPOOL_THREAD_LOCAL char *last_message;

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t message_key;
static bool have_key;

static void drop_message(void *message)
{
    last_message = NULL;
    free(message);
}

/*
 * Threads run the library's destructors when they exit, so its code must outlive a dlclose(), also
 * where it is linked statically into a runtime's plugin. It is here since every link has this file.
 */
__attribute__((constructor)) static void stay_loaded(void)
{
    Dl_info own;
    struct link_map *object = NULL;
    if (dladdr1(&have_key, &own, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0])
        dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static void create_key(void)
{
    have_key = pthread_key_create(&message_key, drop_message) == 0;
}

static char *message_buffer(void)
{
    if (last_message)
        return last_message;
    pthread_once(&key_once, create_key);
    char *buffer = have_key ? malloc(MPOOL_ERROR_MAX) : NULL;
    if (buffer && pthread_setspecific(message_key, buffer) != 0) {
        free(buffer);
        return NULL;
    }
    last_message = buffer;
    return buffer;
}

static void record(mpool_status_t status, const char *message)
{
    last_status = status;
    char *buffer = status == MPOOL_OK ? NULL : message_buffer();
    if (buffer)
        memcpy(buffer, message, strlen(message) + 1);
}

void mpool_set_error(mpool_status_t status, const char *format, ...)
{
    char message[MPOOL_ERROR_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    record(status, message);
}

mpool_status_t mpool_last_status(void)
{
    return last_status;
}

const char *mpool_last_error(void)
{
    return last_status != MPOOL_OK && last_message ? last_message
                                                   : mpool_status_string(last_status);
}

const char *mpool_status_string(mpool_status_t status)
{
    static const char *const words[] = {
        [MPOOL_OK] = "no error",
        [MPOOL_ERR_INVALID] = "invalid argument",
        [MPOOL_ERR_NO_MEMORY] = "out of memory",
        [MPOOL_ERR_BAD_POINTER] = "bad pointer",
        [MPOOL_ERR_BUSY] = "still in use",
        [MPOOL_ERR_NOT_SUPPORTED] = "not supported",
        [MPOOL_ERR_UNAVAILABLE] = "not available",
        [MPOOL_ERR_BAD_HINT] = "bad hint",
        [MPOOL_ERR_BAD_PARAM] = "bad parameter",
        [MPOOL_ERR_STATE] = "called at the wrong time",
        [MPOOL_ERR_FORKED] = "not usable after fork",
        [MPOOL_ERR_NOT_FOUND] = "not found",
        [MPOOL_ERR_SYSTEM] = "system error",
    };
    return (size_t)status < MPOOL_COUNT_OF(words) ? words[status] : "unknown status";
}

void mpool_error_save(mpool_saved_error_t *saved)
{
    const char *message = mpool_last_error();
    saved->status = last_status;
    memcpy(saved->message, message, strlen(message) + 1);
}

void mpool_error_restore(const mpool_saved_error_t *saved)
{
    record(saved->status, saved->message);
}

bool mpool_error_is_metadata(void)
{
    return strcmp(mpool_last_error(), MPOOL_NO_METADATA_TEXT) == 0;
}

void mpool_error_clear(void)
{
    last_status = MPOOL_OK;
}

mpool_status_t mpool_error_adopt(mpool_status_t status, const char *who)
{
    if (status != MPOOL_OK && status != last_status)
        mpool_set_error(status, "%s gave no reason but \"%s\"", who, mpool_status_string(status));
    return status;
}
