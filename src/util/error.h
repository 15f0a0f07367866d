/* The thread's last failure; <mpool/status.h> has the public half. */
#ifndef MPOOL_UTIL_ERROR_H
#define MPOOL_UTIL_ERROR_H

#include "util/metadata.h"

#include <mpool/status.h>

#define MPOOL_ERROR_MAX 2048

#define MPOOL_NO_METADATA_TEXT                                                                     \
    "the process has no memory left for mpool's own records; free some, or raise `ulimit -v`"
#define MPOOL_FAIL_METADATA() MPOOL_FAIL(MPOOL_ERR_NO_MEMORY, MPOOL_NO_METADATA_TEXT)

/* Whether the last failure was that one. */
bool mpool_error_is_metadata(void);

/* In place of strerror(), which takes the locale's locks and calls malloc to find a translation. */
const char *mpool_errno_text(int error);

typedef struct {
    mpool_status_t status;
    char *message;
} mpool_saved_error_t;

/*
 * Around work whose failures are retried: a call that succeeds must leave the last one alone.
 * Saving sets the last failure aside, and must be followed by one of the other two.
 */
mpool_saved_error_t mpool_error_save(void);
void mpool_error_restore(mpool_saved_error_t saved);

/* Restores if the work succeeded, and otherwise keeps the work's failure. Returns `status`. */
static inline mpool_status_t mpool_error_conclude(mpool_saved_error_t saved, mpool_status_t status)
{
    if (status == MPOOL_OK)
        mpool_error_restore(saved);
    else if (saved.message)
        mpool_metadata_free(saved.message);
    return status;
}

/* Around a call to someone else's code, which may return an error without wording it. */
void mpool_error_clear(void);
void mpool_error_word(mpool_status_t status, const char *who);

static inline mpool_status_t mpool_error_adopt(mpool_status_t status, const char *who)
{
    if (MPOOL_UNLIKELY(status != MPOOL_OK))
        mpool_error_word(status, who);
    return status;
}

#endif
