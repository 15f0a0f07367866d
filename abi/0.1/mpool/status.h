/* Status codes and error messages, shared by every mpool header. */
#ifndef MPOOL_STATUS_H
#define MPOOL_STATUS_H

#define MPOOL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/** What a call did. Later releases may add errors; the numbers never change. */
typedef enum {
    MPOOL_OK = 0,
    MPOOL_ERR_INVALID = 1,       /**< An argument is wrong in itself, such as alignment 3. */
    MPOOL_ERR_NO_MEMORY = 2,     /**< The pool, its source or the process is out of memory. */
    MPOOL_ERR_BAD_POINTER = 3,   /**< No live block of this pool starts there. */
    MPOOL_ERR_BUSY = 4,          /**< The pool or block is still in use. */
    MPOOL_ERR_NOT_SUPPORTED = 5, /**< This pool or component has no such operation. */
    MPOOL_ERR_UNAVAILABLE = 6,   /**< The hints are valid, but nothing here can honour them. */
    MPOOL_ERR_BAD_HINT = 7,      /**< The hints can't be understood. */
    MPOOL_ERR_BAD_PARAM = 8,     /**< A parameter or a parameter file can't be understood. */
    MPOOL_ERR_STATE = 9,         /**< Too early or too late: see mpool_init(). */
    MPOOL_ERR_FORKED = 10,       /**< This memory belongs to the parent process. */
    MPOOL_ERR_NOT_FOUND = 11,    /**< No such parameter, component or callback. */
    MPOOL_ERR_SYSTEM = 12        /**< The kernel or a vendor library failed. */
} mpool_status_t;

/** This thread's last failure, or MPOOL_OK if it had none. A successful call leaves it alone. */
MPOOL_API mpool_status_t mpool_last_status(void);

/** The same failure as a sentence; never NULL, and valid until this thread's next mpool call. */
MPOOL_API const char *mpool_last_error(void);

/** A few fixed words for a status, such as "out of memory". */
MPOOL_API const char *mpool_status_string(mpool_status_t status);

/** Records this thread's last failure. The arguments may include mpool_last_error(). */
MPOOL_API void mpool_set_error(mpool_status_t status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/** For components: `return MPOOL_FAIL(status, "cause; way out");`. It reads `status` twice. */
#define MPOOL_FAIL(status, ...) (mpool_set_error((status), __VA_ARGS__), (mpool_status_t)(status))

#ifdef __cplusplus
}
#endif
#endif
