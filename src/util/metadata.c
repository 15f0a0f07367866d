/*
 * Each mapping is aligned to SLAB_SIZE and starts with its header, which a record's address so
 * leads to. It is a slab of equal records, or holds one large record.
 */
#include "util/metadata.h"

#include "util/lock.h"
#include "util/os.h"

#include <sys/mman.h>

#define SLAB_SIZE (64 * MPOOL_KIB)
#define LARGEST_IN_SLAB (20 * MPOOL_KIB)
#define CLASS_COUNT 32
#define HUGE_PAGE (2 * MPOOL_MIB)

typedef struct {
    _Alignas(MPOOL_CACHE_LINE) size_t mapped;
    size_t record_size; /* 0 for one large record */
    size_t carved;      /* the offset of the first byte that was never handed out */
    size_t live;
    void *free;        /* linked through each record's first word */
    mpool_list_t link; /* among its class's slabs that have room */
} slab_t;

static mpool_list_t slabs_with_room[CLASS_COUNT]; /* under MPOOL_LOCK_METADATA */

/* Records hold the only pointers to some of a plugin's memory, so a leak checker must read them. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
MPOOL_IF_LOADED void __lsan_register_root_region(const void *base, size_t size);
MPOOL_IF_LOADED void __lsan_unregister_root_region(const void *base, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

/* Large tables go on huge pages, since they are read at random. */
static slab_t *map_slab(size_t size, size_t record_size)
{
    size = mpool_round_up(size, mpool_os_page_size());
    slab_t *slab = mpool_os_map_unhooked(size, size < HUGE_PAGE ? SLAB_SIZE : HUGE_PAGE);
    if (!slab)
        return NULL;
    mpool_os_advise_unhooked(slab, size, size < HUGE_PAGE ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    *slab = (slab_t){.mapped = size, .record_size = record_size, .carved = sizeof *slab};
    if (__lsan_register_root_region)
        __lsan_register_root_region(slab, size);
    return slab;
}

static void unmap_slab(slab_t *slab)
{
    if (__lsan_unregister_root_region)
        __lsan_unregister_root_region(slab, slab->mapped);
    mpool_os_unmap_unhooked(slab, slab->mapped);
}

/* Whole cache lines up to 512 bytes, then four sizes for each power of two. */
static mpool_list_t *class_of(size_t size, size_t *record_size)
{
    size_t lines = (size - (size > 0)) / MPOOL_CACHE_LINE;
    unsigned shift = mpool_highest_bit(lines | 4) - 2;
    *record_size = (((lines >> shift) + 1) << shift) * MPOOL_CACHE_LINE;
    mpool_list_t *slabs = &slabs_with_room[4 * shift + (lines >> shift)];
    MPOOL_ASSERT(slabs < slabs_with_room + CLASS_COUNT);
    if (!slabs->next)
        mpool_list_init(slabs);
    return slabs;
}

static bool has_room(const slab_t *slab)
{
    return slab->free || slab->carved + slab->record_size <= SLAB_SIZE;
}

static void *take_record(size_t size)
{
    size_t record_size = 0;
    mpool_list_t *slabs = class_of(size, &record_size);
    if (mpool_list_is_empty(slabs)) {
        slab_t *fresh = map_slab(SLAB_SIZE, record_size);
        if (!fresh)
            return NULL;
        mpool_list_append(slabs, &fresh->link);
    }
    slab_t *slab = MPOOL_CONTAINER_OF(slabs->next, slab_t, link);
    void *record = slab->free;
    if (record) {
        slab->free = *(void **)record;
        memset(record, 0, size);
    } else {
        record = (char *)slab + slab->carved;
        slab->carved += record_size;
    }
    slab->live++;
    if (!has_room(slab))
        mpool_list_remove(&slab->link);
    return record;
}

void *mpool_metadata_alloc(size_t size)
{
    if (size > LARGEST_IN_SLAB) {
        slab_t *slab = size < SIZE_MAX / 2 ? map_slab(sizeof *slab + size, 0) : NULL;
        return slab ? slab + 1 : NULL;
    }
    mpool_lock(MPOOL_LOCK_METADATA);
    void *record = take_record(size);
    mpool_unlock(MPOOL_LOCK_METADATA);
    return record;
}

/* True if the slab is to go. A class keeps its only one, or a record would cost a mapping. */
static bool give_record(slab_t *slab, void *record)
{
    MPOOL_ASSERT(slab->live > 0);
    size_t record_size = 0;
    mpool_list_t *slabs = class_of(slab->record_size, &record_size);
    if (!has_room(slab))
        mpool_list_append(slabs, &slab->link);
    *(void **)record = slab->free;
    slab->free = record;
    if (--slab->live > 0 || slabs->next == slabs->prev)
        return false;
    mpool_list_remove(&slab->link);
    return true;
}

void mpool_metadata_free(void *record)
{
    if (!record)
        return;
    slab_t *slab = (slab_t *)mpool_round_down((uintptr_t)record, SLAB_SIZE);
    bool is_spent = slab->record_size == 0;
    if (!is_spent) {
        mpool_lock(MPOOL_LOCK_METADATA);
        is_spent = give_record(slab, record);
        mpool_unlock(MPOOL_LOCK_METADATA);
    }
    if (is_spent)
        unmap_slab(slab);
}
