/* Invariants. Only a build with --enable-debug or a sanitizer checks them, and aborts. */
#ifndef MPOOL_UTIL_ASSERT_H
#define MPOOL_UTIL_ASSERT_H

#ifdef MPOOL_DEBUG
#include <assert.h>
#define MPOOL_ASSERT(condition) assert(condition)
#else
#define MPOOL_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
