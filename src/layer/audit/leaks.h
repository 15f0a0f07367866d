/* Prints a ledger's blocks, grouped by size and call site, the most bytes first. */
#ifndef MPOOL_LAYER_AUDIT_LEAKS_H
#define MPOOL_LAYER_AUDIT_LEAKS_H

#include "layer/audit/ledger.h"

void mpool_leaks_print(mpool_ledger_t *ledger, const char *component, const char *hints,
                       int frames);

#endif
