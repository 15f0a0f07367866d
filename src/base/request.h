/* A request for a pool: hints that some component knows, and the caller's options. */
#ifndef MPOOL_BASE_REQUEST_H
#define MPOOL_BASE_REQUEST_H

#include "base/hints.h"
#include "base/registry.h"

struct mpool_request {
    mpool_options_t options;
    mpool_t *pool;
    const mpool_entry_t *named; /* by the hint `mpool` */
    bool may_fall_back;
    bool only_listing; /* a winner is known, and the other components are asked only for a report */
    bool any_component;  /* those that the parameter `mpool` doesn't list are asked too */
    mpool_hints_t hints; /* without the base's own */
    char canonical[2 * MPOOL_VALUE_MAX]; /* the same for all hints that mean the same */
};

/* Under the runtime lock. Empty hints are the default pool's. Free the result with free(). */
mpool_status_t mpool_request_new(const char *hints, const mpool_options_t *options,
                                 mpool_request_t **request);

/* A request for plain DRAM. With `tuning`, it keeps that request's tuning hints. */
mpool_status_t mpool_request_new_dram(const mpool_request_t *tuning, mpool_request_t **request);

/* Parses hints, and checks them against one table or, if that is NULL, every component's. */
mpool_status_t mpool_hints_read(const char *text, const mpool_option_table_t *table,
                                mpool_hints_t *hints);

/* Replaces a share with the size that it comes to, for the heap to read. */
void mpool_request_resolve(const mpool_request_t *request, const char *key, int64_t number);

/* Fails if the hint `size` leaves no room for one segment. */
mpool_status_t mpool_request_check_size(const mpool_request_t *request, size_t granularity);

/* Reads the hints as this component declares them; declines those that it doesn't. */
mpool_status_t mpool_request_bind(mpool_request_t *request, const mpool_entry_t *entry);

#endif
