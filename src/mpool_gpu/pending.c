#include "mpool_gpu/pending.h"

#include "util/block_errors.h"

#define UNFINISHED_QUERIES 4 /* that one collection puts up with */
#define REUSE_TRIES 16

typedef struct {
    mpool_list_t in_all, in_address, in_size;
    void *block;
    size_t size, align;
    unsigned long long stream_id;
    CUevent event;
    uint64_t serial; /* 0 unless it is listed; it tells whether it changed during a driver call */
} record_t;

static record_t *oldest(const mpool_list_t *list)
{
    return mpool_list_is_empty(list) ? NULL : MPOOL_CONTAINER_OF(list->next, record_t, in_all);
}

static size_t hash(uint64_t value)
{
    return (value * UINT64_C(0x9e3779b97f4a7c15) >> 32) % MPOOL_PENDING_BUCKETS;
}

/* Sizes within a sixteenth of each other share a bucket, as they share a class in the heap. */
static mpool_list_t *size_bucket(mpool_pending_t *pending, size_t size,
                                 unsigned long long stream_id)
{
    unsigned shift = mpool_highest_bit((size - 1) | 256) - 4;
    return &pending
                ->by_size[hash((stream_id << 16) + ((uint64_t)shift << 5) + ((size - 1) >> shift))];
}

void mpool_pending_init(mpool_pending_t *pending, const mpool_device_t *device,
                        mpool_module_t *heap)
{
    pending->device = device;
    pending->heap = heap;
    mpool_mutex_init(&pending->lock, MPOOL_LOCK_COMPONENT, NULL);
    mpool_list_init(&pending->all);
    mpool_list_init(&pending->spare);
    for (size_t i = 0; i < MPOOL_PENDING_BUCKETS; i++) {
        mpool_list_init(&pending->by_address[i]);
        mpool_list_init(&pending->by_size[i]);
    }
}

void mpool_pending_destroy(mpool_pending_t *pending)
{
    mpool_pending_wait(pending);
    mpool_list_t *lists[] = {&pending->all, &pending->spare};
    for (size_t i = 0; i < MPOOL_COUNT_OF(lists); i++) {
        MPOOL_LIST_EACH (at, lists[i]) {
            record_t *record = MPOOL_CONTAINER_OF(at, record_t, in_all);
            mpool_cuda.cuEventDestroy(record->event);
            mpool_metadata_free(record);
        }
    }
    mpool_mutex_destroy(&pending->lock);
}

static bool has_locked(mpool_pending_t *pending, const void *block)
{
    MPOOL_LIST_EACH (at, &pending->by_address[hash((uintptr_t)block)]) {
        if (MPOOL_CONTAINER_OF(at, record_t, in_address)->block == block)
            return true;
    }
    return false;
}

bool mpool_pending_has(mpool_pending_t *pending, const void *block)
{
    if (pending->blocks == 0)
        return false;
    mpool_mutex_lock(&pending->lock);
    bool found = has_locked(pending, block);
    mpool_mutex_unlock(&pending->lock);
    return found;
}

/* A record that is in no list, with an event. */
static mpool_status_t take_spare(mpool_pending_t *pending, record_t **spare)
{
    mpool_mutex_lock(&pending->lock);
    record_t *record = oldest(&pending->spare);
    if (record)
        mpool_list_remove(&record->in_all);
    mpool_mutex_unlock(&pending->lock);
    mpool_status_t status = MPOOL_OK;
    if (!record) {
        record = mpool_metadata_alloc(sizeof *record);
        status = record ? MPOOL_CUDA(cuEventCreate, &record->event, CU_EVENT_DISABLE_TIMING)
                        : MPOOL_FAIL_METADATA();
    }
    if (status == MPOOL_OK)
        *spare = record;
    else
        mpool_metadata_free(record);
    return status;
}

static mpool_status_t add_locked(mpool_pending_t *pending, record_t *record, void *block,
                                 mpool_stream_t stream)
{
    mpool_module_t *heap = pending->heap;
    if (has_locked(pending, block) || !heap->inspect(heap, block, &record->size, &record->align))
        return MPOOL_FAIL_NOT_A_BLOCK(block);
    /* Resizing to its own size changes nothing, and fails if the block holds another pool. */
    bool resized = false;
    mpool_status_t status = heap->resize(heap, block, record->size, &resized);
    if (status != MPOOL_OK)
        return status;
    heap->lend(heap, block, 1, true, &record->block);
    record->stream_id = stream.id;
    record->serial = ++pending->last_serial;
    mpool_list_append(&pending->by_address[hash((uintptr_t)block)], &record->in_address);
    mpool_list_append(size_bucket(pending, record->size, stream.id), &record->in_size);
    pending->blocks++;
    pending->bytes += record->size;
    return MPOOL_OK;
}

mpool_status_t mpool_pending_add(mpool_pending_t *pending, void *block, mpool_stream_t stream)
{
    record_t *record = NULL;
    mpool_status_t status = take_spare(pending, &record);
    if (!record)
        return status;
    status = MPOOL_CUDA(cuEventRecord, record->event, stream.handle);
    mpool_mutex_lock(&pending->lock);
    if (status == MPOOL_OK)
        status = add_locked(pending, record, block, stream);
    mpool_list_append(status == MPOOL_OK ? &pending->all : &pending->spare, &record->in_all);
    mpool_mutex_unlock(&pending->lock);
    return status;
}

/* Makes the block an ordinary live one again. */
static void *take(mpool_pending_t *pending, record_t *record)
{
    void *block = NULL;
    MPOOL_ASSERT(record->serial != 0);
    record->serial = 0;
    mpool_list_remove(&record->in_all);
    mpool_list_remove(&record->in_address);
    mpool_list_remove(&record->in_size);
    mpool_list_append(&pending->spare, &record->in_all);
    pending->blocks--;
    pending->bytes -= record->size;
    pending->heap->lend(pending->heap, record->block, 1, false, &block);
    return block;
}

static size_t rounded(size_t size, size_t align)
{
    return mpool_round_up(size, mpool_min(mpool_max(align, 16), 4096));
}

/*
 * A block is taken whole, so a much larger one would be stranded. The heap remembers the alignment
 * for realloc, so that must be as strict as the new one.
 */
static bool fits(const record_t *record, size_t size, size_t align)
{
    return record->size >= size && record->size / 2 < rounded(size, align) &&
           record->align >= align;
}

void *mpool_pending_reuse(mpool_pending_t *pending, size_t size, size_t align,
                          mpool_stream_t stream)
{
    void *block = NULL;
    unsigned tries = 0;
    size = rounded(size, align);
    mpool_mutex_lock(&pending->lock);
    const mpool_list_t *bucket = size_bucket(pending, size, stream.id);
    for (mpool_list_t *at = bucket->prev; at != bucket && tries++ < REUSE_TRIES; at = at->prev) {
        record_t *record = MPOOL_CONTAINER_OF(at, record_t, in_size);
        if (record->stream_id == stream.id && fits(record, size, align)) {
            block = take(pending, record);
            pending->reuses++;
            break;
        }
    }
    mpool_mutex_unlock(&pending->lock);
    return block;
}

void *mpool_pending_borrow(mpool_pending_t *pending, size_t size, size_t align,
                           mpool_stream_t stream)
{
    record_t *best = NULL;
    void *block = NULL;
    mpool_mutex_lock(&pending->lock);
    MPOOL_LIST_EACH (at, &pending->all) {
        record_t *record = MPOOL_CONTAINER_OF(at, record_t, in_all);
        if (fits(record, size, align) && (!best || record->size < best->size))
            best = record;
    }
    uint64_t serial = best ? best->serial : 0;
    if (best && best->stream_id != stream.id) {
        mpool_mutex_unlock(&pending->lock);
        serial = mpool_cuda.cuStreamWaitEvent(stream.handle, best->event, 0) == CUDA_SUCCESS
                     ? serial
                     : 0;
        mpool_mutex_lock(&pending->lock);
    }
    if (serial && best->serial == serial) {
        block = take(pending, best);
        pending->reuses++;
    }
    mpool_mutex_unlock(&pending->lock);
    return block;
}

/* Takes the oldest block if its work is done, and otherwise sends it to the back. */
static bool collect_oldest(mpool_pending_t *pending, CUevent *unfinished)
{
    void *block = NULL;
    mpool_mutex_lock(&pending->lock);
    record_t *record = oldest(&pending->all);
    uint64_t serial = record ? record->serial : 0;
    if (record) {
        mpool_list_remove(&record->in_all);
        mpool_list_append(&pending->all, &record->in_all);
    }
    mpool_mutex_unlock(&pending->lock);
    *unfinished =
        record && mpool_cuda.cuEventQuery(record->event) != CUDA_SUCCESS ? record->event : NULL;
    if (record && !*unfinished) {
        mpool_mutex_lock(&pending->lock);
        if (record->serial == serial) {
            pending->in_transit++;
            block = take(pending, record);
        }
        mpool_mutex_unlock(&pending->lock);
    }
    if (block) {
        mpool_callout_t callout;
        mpool_callout_begin(&callout, &pending->in_transit, 1);
        pending->heap->free(pending->heap, block);
        mpool_callout_end(&callout);
        pending->collected++;
        mpool_count_down(&pending->in_transit);
    }
    return record != NULL;
}

void mpool_pending_collect(mpool_pending_t *pending)
{
    if (pending->blocks == 0)
        return;
    mpool_visit_t visit;
    mpool_device_enter_to_free(pending->device, &visit);
    CUevent unfinished = NULL;
    for (uint64_t left = mpool_min(pending->blocks, UNFINISHED_QUERIES);
         left > 0 && collect_oldest(pending, &unfinished);)
        left -= unfinished != NULL;
    mpool_device_leave(&visit);
}

/* A round to wait, one to take and one to spare; bounded, since other threads go on freeing. */
void mpool_pending_wait(mpool_pending_t *pending)
{
    uint64_t blocks = pending->blocks;
    if (blocks == 0)
        return;
    mpool_visit_t visit;
    mpool_device_enter_to_free(pending->device, &visit);
    CUevent unfinished = NULL;
    for (uint64_t left = 3 * blocks; left > 0 && collect_oldest(pending, &unfinished); left--) {
        if (unfinished)
            mpool_cuda.cuEventSynchronize(unfinished);
    }
    mpool_device_leave(&visit);
}

void mpool_pending_count(mpool_pending_t *pending, mpool_stats_t *stats)
{
    mpool_mutex_lock(&pending->lock);
    stats->live_blocks -= mpool_min(stats->live_blocks, pending->blocks);
    stats->in_use -= mpool_min(stats->in_use, pending->bytes);
    stats->allocations += pending->reuses;
    mpool_mutex_unlock(&pending->lock);
}
