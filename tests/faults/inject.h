/*
 * Makes the library's own allocations, mappings, thread calls and vendor calls fail. The library
 * is linked statically, with the linker's --wrap for each of those functions.
 */
#ifndef MPOOL_TESTS_INJECT_H
#define MPOOL_TESTS_INJECT_H

#include <stdbool.h>
#include <stddef.h>

/* The nth such call fails; if it is `lasting`, so do all after it, until inject_stop(). */
void inject_start(long nth, bool lasting);
void inject_stop(void);

/* The first call that failed since the start, or NULL. */
const char *inject_victim(void);

/* What the library holds: blocks from malloc, mapped bytes, and UCX's objects. */
typedef struct {
    long blocks, mapped, vendor_objects;
} holdings_t;

holdings_t inject_holdings(void);

#endif
