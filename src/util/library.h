/* Opens a vendor library at first need, and fills a table of its functions. */
#ifndef MPOOL_UTIL_LIBRARY_H
#define MPOOL_UTIL_LIBRARY_H

#include "util/compiler.h"

#include <mpool/status.h>

typedef struct {
    const char *name;
    size_t offset;
} mpool_symbol_t;

/* The name is expanded first, because vendors' headers rename functions with macros. */
#define MPOOL_SYMBOL_NAME(name) #name
#define MPOOL_SYMBOL(table_type, name)                                                             \
    {                                                                                              \
        MPOOL_SYMBOL_NAME(name), offsetof(table_type, name)                                        \
    }

/* A member of such a table, typed from the vendor's header. */
#define MPOOL_FUNCTION(name) __typeof__(name) *(name) // NOLINT(bugprone-macro-parentheses)

typedef struct {
    const char *file;
    const mpool_symbol_t *symbols;
    size_t count;
    void *table;
    _Atomic(void *) handle; /* NULL until the table is filled */
} mpool_library_t;

#define MPOOL_LIBRARY(file, symbols, table)                                                        \
    {                                                                                              \
        file, symbols, MPOOL_COUNT_OF(symbols), &(table), NULL                                     \
    }

/* The library stays loaded for good: its threads and hooks may outlive any pool. */
mpool_status_t mpool_library_open(mpool_library_t *library);

#endif
