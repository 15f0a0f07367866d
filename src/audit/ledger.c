#include "audit/ledger.h"

#include "util/fork.h"

#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef mpool_ledger_entry_t entry_t;

/* One for all ledgers: they serve debugging, not speed. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_ledgers(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_ledgers(bool in_child)
{
    (void)in_child;
    pthread_mutex_unlock(&lock);
}

mpool_status_t mpool_ledgers_prepare(void)
{
    static const mpool_fork_hooks_t fork_hooks = {lock_ledgers, unlock_ledgers};
    return mpool_fork_watch(MPOOL_LAYER_LEDGERS, &fork_hooks);
}

static int compare_blocks(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const entry_t *)a)->block;
    uintptr_t second = (uintptr_t)((const entry_t *)b)->block;
    return (first > second) - (first < second);
}

static entry_t *find(mpool_ledger_t *ledger, const void *block)
{
    entry_t **found = tfind(&(entry_t){.block = (void *)block}, &ledger->tree, compare_blocks);
    return found ? *found : NULL;
}

/* `sign` is 1, or -1 modulo 2^64. */
static void count(mpool_ledger_t *ledger, const entry_t *entry, uint64_t sign)
{
    ledger->blocks += sign;
    ledger->bytes += sign * entry->size;
    ledger->slack += sign * (entry->usable - entry->size);
}

bool mpool_ledger_add(mpool_ledger_t *ledger, void *block, size_t size, size_t usable, int frames)
{
    void *stack[MPOOL_LEDGER_MOST_FRAMES + MPOOL_LEDGER_OWN_FRAMES];
    int depth = frames ? backtrace(stack, frames + MPOOL_LEDGER_OWN_FRAMES) : 0;
    entry_t *entry = malloc(sizeof *entry + (size_t)depth * sizeof *stack);
    if (!entry)
        return false;
    *entry = (entry_t){.block = block, .size = size, .usable = usable, .frame_count = depth};
    memcpy(entry->frames, stack, (size_t)depth * sizeof *stack);
    lock_ledgers();
    entry_t **place = tsearch(entry, &ledger->tree, compare_blocks);
    bool added = place && *place == entry;
    if (added)
        count(ledger, entry, 1);
    unlock_ledgers(false);
    if (!added)
        free(entry);
    return place != NULL;
}

entry_t *mpool_ledger_take(mpool_ledger_t *ledger, const void *block)
{
    lock_ledgers();
    entry_t *entry = find(ledger, block);
    if (entry) {
        tdelete(entry, &ledger->tree, compare_blocks);
        count(ledger, entry, UINT64_MAX);
    }
    unlock_ledgers(false);
    return entry;
}

entry_t *mpool_ledger_take_any(mpool_ledger_t *ledger)
{
    return ledger->tree ? mpool_ledger_take(ledger, (*(entry_t **)ledger->tree)->block) : NULL;
}

size_t mpool_ledger_size(mpool_ledger_t *ledger, const void *block)
{
    lock_ledgers();
    const entry_t *entry = find(ledger, block);
    size_t size = entry ? entry->size : 0;
    unlock_ledgers(false);
    return size;
}

void mpool_ledger_resize(mpool_ledger_t *ledger, const void *block, size_t size, size_t usable)
{
    lock_ledgers();
    entry_t *entry = find(ledger, block);
    if (entry) {
        count(ledger, entry, UINT64_MAX);
        entry->size = size;
        entry->usable = usable;
        count(ledger, entry, 1);
    }
    unlock_ledgers(false);
}

void mpool_ledger_hold(mpool_ledger_t *ledger, entry_t *entry)
{
    lock_ledgers();
    *(ledger->oldest_held ? &ledger->newest_held->newer : &ledger->oldest_held) = entry;
    ledger->newest_held = entry;
    ledger->held_bytes += entry->usable;
    unlock_ledgers(false);
}

entry_t *mpool_ledger_release(mpool_ledger_t *ledger, uint64_t most_bytes)
{
    lock_ledgers();
    entry_t *entry = ledger->held_bytes > most_bytes ? ledger->oldest_held : NULL;
    if (entry) {
        ledger->oldest_held = entry->newer;
        ledger->held_bytes -= entry->usable;
    }
    unlock_ledgers(false);
    return entry;
}

/* Under the lock. twalk_r() would need glibc 2.30, which clusters may lack. */
static const entry_t **next_listed;

static void collect(const void *node, VISIT order, int depth)
{
    (void)depth;
    if (order == postorder || order == leaf)
        *next_listed++ = *(const entry_t *const *)node;
}

bool mpool_ledger_list(mpool_ledger_t *ledger,
                       void (*use)(const entry_t **entries, size_t count, void *arg), void *arg)
{
    lock_ledgers();
    const entry_t **entries = calloc(ledger->blocks + 1, sizeof(const entry_t *));
    bool listed = entries != NULL;
    if (listed) {
        next_listed = entries;
        twalk(ledger->tree, collect);
        use(entries, ledger->blocks, arg);
    }
    unlock_ledgers(false);
    free(entries);
    return listed;
}

void mpool_ledger_destroy(mpool_ledger_t *ledger)
{
    tdestroy(ledger->tree, free);
    for (entry_t *entry; (entry = mpool_ledger_release(ledger, 0));)
        free(entry);
}
