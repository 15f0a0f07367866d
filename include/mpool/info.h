/* Which components there are, and what they say to a set of hints. Call after mpool_init(). */
#ifndef MPOOL_INFO_H
#define MPOOL_INFO_H

#include <mpool/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One component's answer. Its strings last for the callback. Later releases may add fields. */
typedef struct {
    size_t struct_size;
    const char *component;
    const char *description;
    int priority;
    bool accepts;       /**< It is allowed, and can honour every hint. */
    bool selected;      /**< It would serve the pool; without `accepts`, as the fallback. */
    const char *reason; /**< Why it does not accept; empty if it does. */
} mpool_verdict_t;

typedef void (*mpool_verdict_fn)(const mpool_verdict_t *verdict, void *arg);

/**
 * Returns what mpool_lookup() would say to these hints, without making a pool. With `report`, it
 * asks every allowed component, not only those up to the winner, and reports each in order.
 */
MPOOL_API mpool_status_t mpool_explain(const char *hints, mpool_verdict_fn report, void *arg);

/** One hint that a component takes. Its strings last for the callback. */
typedef struct {
    size_t struct_size;
    const char *component; /**< A component's name, or "base" for a hint that all take. */
    const char *key;
    const char *allowed; /**< What it takes, in words. */
    const char *help;
} mpool_hint_info_t;

typedef void (*mpool_hint_info_fn)(const mpool_hint_info_t *hint, void *arg);

/** Reports each hint of each component. */
MPOOL_API mpool_status_t mpool_list_hints(mpool_hint_info_fn report, void *arg);

/** Replaces each value with its sum over the job's processes. */
typedef mpool_status_t (*mpool_sum_fn)(void *arg, uint64_t *values, size_t count);

/**
 * For a runtime, near the job's end: rank 0 prints or saves what `mpool_base_summary` asks for.
 * It is collective, and takes under 100 sums of a few words each. Without the parameter, or after
 * the first time, it does nothing.
 */
MPOOL_API mpool_status_t mpool_summarize(int rank, int ranks, mpool_sum_fn sum, void *arg);

#ifdef __cplusplus
}
#endif
#endif
