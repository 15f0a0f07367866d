#include "layer/audit/trace.h"

#include "layer/audit/trace_file.h"
#include "util/launcher.h"
#include "util/os.h"
#include "util/wait.h"

#include <errno.h>
#include <mpool/mpool.h>
#include <string.h>
#include <unistd.h>

#define TEXT_MAX 4096
#define ZEROED_BIT 0x40U

/* The exact clock is read for each of the first records, and later for one in so many. */
#define ALL_TIMED 4096U
#define TIMED_EVERY 64U

/* Stored in files: these numbers never change. */
typedef enum {
    PROCESS = 1,
    TIME,
    POOL,
    POOL_END,
    MAP,
    UNMAP,
    PUNCH,
    ALLOC,
    FREE,
    RESIZE,
    FAILURE,
    END
} kind_t;

typedef unsigned char *cursor_t;

/* MPOOL_LOCK_TRACE guards all of these. */
static mpool_trace_file_t file;
static bool opened; /* and so it stays when the disk is full */
static bool forked; /* so the file is the parent's, even while that has it closed */
static uint64_t records, last_time, last_tick;
static uintptr_t last_address;
static uint64_t pools_made, pools_before; /* those before belong to an earlier file */

MPOOL_INLINE cursor_t put(cursor_t at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = (unsigned char)(number | 0x80);
    *at++ = (unsigned char)number;
    return at;
}

static cursor_t put_text(cursor_t at, const char *text)
{
    size_t length = strnlen(text, TEXT_MAX);
    return mempcpy(put(at, length), text, length);
}

MPOOL_INLINE cursor_t put_block(cursor_t at, const void *block)
{
    uint64_t step = (uintptr_t)block - last_address;
    last_address = (uintptr_t)block;
    return put(at, step << 1 ^ -(step >> 63));
}

/* The kind is written last, over a zero, so a crash leaves only whole records. */
MPOOL_INLINE void seal(kind_t kind, cursor_t end)
{
    atomic_signal_fence(memory_order_release);
    *file.next = (unsigned char)kind;
    file.next = end;
}

static MPOOL_NOINLINE void stamp(uint64_t tick)
{
    uint64_t now = mpool_os_nanoseconds();
    seal(TIME, put(file.next + 1, now - last_time));
    last_time = now;
    last_tick = tick;
}

/* Locks, and returns where a record's fields go; NULL, and unlocked, if there is no trace. */
MPOOL_INLINE cursor_t begin(void)
{
    uint64_t tick = mpool_os_milliseconds();
    mpool_lock(MPOOL_LOCK_TRACE);
    if (!file.next || (MPOOL_UNLIKELY(file.next > file.last) && !mpool_trace_file_advance(&file))) {
        mpool_unlock(MPOOL_LOCK_TRACE);
        return NULL;
    }
    if (MPOOL_UNLIKELY(++records % TIMED_EVERY == 0 || tick > last_tick || records < ALL_TIMED))
        stamp(tick);
    return file.next + 1;
}

MPOOL_INLINE cursor_t begin_for(uint64_t pool)
{
    cursor_t at = pool ? begin() : NULL;
    if (at && MPOOL_UNLIKELY(pool <= pools_before)) {
        mpool_unlock(MPOOL_LOCK_TRACE);
        return NULL;
    }
    return at ? put(at, pool - pools_before) : NULL;
}

MPOOL_INLINE void finish(kind_t kind, cursor_t end)
{
    seal(kind, end);
    mpool_unlock(MPOOL_LOCK_TRACE);
}

static void after_fork(mpool_mutex_t *unused)
{
    (void)unused;
    mpool_trace_file_abandon(&file);
    forked = true;
}

void mpool_trace_prepare(void)
{
    mpool_after_fork(MPOOL_LOCK_TRACE, after_fork);
}

mpool_status_t mpool_trace_open(const char *path)
{
    bool is_new = false;
    mpool_lock(MPOOL_LOCK_TRACE);
    mpool_status_t status =
        opened || forked ? MPOOL_OK : mpool_trace_file_open(&file, path, &is_new);
    opened = status == MPOOL_OK;
    if (status == MPOOL_OK && is_new) {
        records = last_address = 0;
        last_time = mpool_os_nanoseconds();
        pools_before = pools_made;
        cursor_t at = put(file.next + 1, (uint64_t)getpid());
        at = put(at, (uint64_t)(mpool_launcher_rank() + 1));
        seal(PROCESS, put_text(at, program_invocation_short_name));
    }
    mpool_unlock(MPOOL_LOCK_TRACE);
    return status;
}

void mpool_trace_close(void)
{
    MPOOL_DEFER_CANCELLATION;
    cursor_t at = begin();
    if (at) {
        seal(END, at);
        mpool_trace_file_close(&file);
    } else {
        mpool_lock(MPOOL_LOCK_TRACE);
    }
    opened = false;
    mpool_unlock(MPOOL_LOCK_TRACE);
}

uint64_t mpool_trace_pool(const char *component, const char *hints, const mpool_shape_t *shape)
{
    cursor_t at = begin();
    if (!at)
        return 0;
    uint64_t pool = ++pools_made;
    at = put(put(put(put(at, pool - pools_before), shape->unit), shape->limit), shape->fixed);
    finish(POOL, put_text(put_text(at, component), hints));
    return pool;
}

void mpool_trace_pool_end(uint64_t pool)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(POOL_END, at);
}

void mpool_trace_map(uint64_t pool, const void *base, size_t size)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(MAP, put(put(at, (uintptr_t)base), size));
}

void mpool_trace_unmap(uint64_t pool, const void *base)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(UNMAP, put(at, (uintptr_t)base));
}

void mpool_trace_punch(uint64_t pool, const void *segment, size_t offset, size_t size)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(PUNCH, put(put(put(at, (uintptr_t)segment), offset), size));
}

void mpool_trace_alloc(uint64_t pool, const void *block, size_t size, size_t usable, size_t align,
                       unsigned flags)
{
    cursor_t at = begin_for(pool);
    unsigned manner = mpool_lowest_bit(align) | (flags & MPOOL_ALLOC_ZERO ? ZEROED_BIT : 0);
    if (at)
        finish(ALLOC, put(put(put(put_block(at, block), size), usable - size), manner));
}

void mpool_trace_free(uint64_t pool, const void *block)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(FREE, put_block(at, block));
}

void mpool_trace_resize(uint64_t pool, const void *block, size_t size, size_t usable)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(RESIZE, put(put(put_block(at, block), size), usable - size));
}

void mpool_trace_failure(uint64_t pool, size_t size, size_t align)
{
    cursor_t at = begin_for(pool);
    if (at)
        finish(FAILURE, put_text(put(put(at, size), mpool_lowest_bit(align)), mpool_last_error()));
}
