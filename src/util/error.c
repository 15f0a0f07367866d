#include "util/error.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static MPOOL_THREAD_LOCAL mpool_status_t last_status;
/* In metadata, to keep thread-local data small. Without it, the status speaks for itself. */
static MPOOL_THREAD_LOCAL char *last_message;

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t message_key;
static bool have_key;

static void drop_message(void *unused)
{
    (void)unused;
    mpool_metadata_free(last_message);
    last_message = NULL;
}

static void create_key(void)
{
    have_key = pthread_key_create(&message_key, drop_message) == 0;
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
    /* Made early, because glibc calls malloc for a thread's keys beyond the first 32. */
    pthread_once(&key_once, create_key);
}

static char *message_buffer(void)
{
    pthread_once(&key_once, create_key);
    if (!last_message && have_key && pthread_setspecific(message_key, &have_key) == 0)
        last_message = mpool_metadata_alloc(MPOOL_ERROR_MAX);
    return last_message;
}

/* It formats on the stack first, since an argument may be the last message. */
void mpool_set_error(mpool_status_t status, const char *format, ...)
{
    char message[MPOOL_ERROR_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    last_status = status;
    char *buffer = status == MPOOL_OK ? NULL : message_buffer();
    if (buffer)
        memcpy(buffer, message, strlen(message) + 1);
}

mpool_status_t mpool_last_status(void)
{
    return last_status;
}

const char *mpool_last_error(void)
{
    if (last_status != MPOOL_OK && last_message)
        return last_message;
    return last_status == MPOOL_ERR_NO_MEMORY ? MPOOL_NO_METADATA_TEXT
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

const char *mpool_errno_text(int error)
{
#if __GLIBC_PREREQ(2, 32)
    const char *text = strerrordesc_np(error);
#else
    const char *text = error >= 0 && error < _sys_nerr ? _sys_errlist[error] : NULL;
#endif
    return text ? text : "Unknown error";
}

mpool_saved_error_t mpool_error_save(void)
{
    mpool_saved_error_t saved = {last_status, last_status == MPOOL_OK ? NULL : last_message};
    if (saved.message)
        last_message = NULL;
    last_status = MPOOL_OK;
    return saved;
}

void mpool_error_restore(mpool_saved_error_t saved)
{
    if (saved.status != MPOOL_OK) {
        if (last_message)
            mpool_metadata_free(last_message);
        last_message = saved.message;
    }
    last_status = saved.status;
}

bool mpool_error_is_metadata(void)
{
    return strcmp(mpool_last_error(), MPOOL_NO_METADATA_TEXT) == 0;
}

void mpool_error_clear(void)
{
    last_status = MPOOL_OK;
}

void mpool_error_word(mpool_status_t status, const char *who)
{
    if (status != last_status)
        mpool_set_error(status, "%s gave no reason but \"%s\"", who, mpool_status_string(status));
}
