/* The thread's last failure; <mpool/status.h> has the public half. */
#ifndef MPOOL_UTIL_ERROR_H
#define MPOOL_UTIL_ERROR_H

#include <mpool/status.h>
#include <stdbool.h>

#define MPOOL_ERROR_MAX 2048

#define MPOOL_NO_METADATA_TEXT                                                                     \
    "the process has no memory left for mpool's own records; free some, or raise `ulimit -v`"
#define MPOOL_FAIL_METADATA() MPOOL_FAIL(MPOOL_ERR_NO_MEMORY, MPOOL_NO_METADATA_TEXT)

/* Whether the last failure was that one. */
bool mpool_error_is_metadata(void);

typedef struct {
    mpool_status_t status;
    char message[MPOOL_ERROR_MAX];
} mpool_saved_error_t;

/* Around work whose failures are retried: a call that succeeds must leave the last one alone. */
void mpool_error_save(mpool_saved_error_t *saved);
void mpool_error_restore(const mpool_saved_error_t *saved);

/* Around a call to someone else's code, which may return an error without wording it. */
void mpool_error_clear(void);
mpool_status_t mpool_error_adopt(mpool_status_t status, const char *who);

#endif
