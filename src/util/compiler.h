/* Compiler attributes and bit arithmetic. */
#ifndef MPOOL_UTIL_COMPILER_H
#define MPOOL_UTIL_COMPILER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MPOOL_LIKELY(x) __builtin_expect(!!(x), 1)
#define MPOOL_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define MPOOL_INLINE static inline __attribute__((always_inline))
#define MPOOL_NOINLINE __attribute__((noinline))
#define MPOOL_HIDDEN __attribute__((visibility("hidden")))
#define MPOOL_IF_LOADED __attribute__((weak, visibility("default")))
#define MPOOL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/*
 * Initial-exec costs one load and never calls malloc. It puts all of the library's thread-local
 * data in the small static area that dlopen() shares out, so keep that data to a few words.
 */
#define MPOOL_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define MPOOL_LOAD(object) atomic_load_explicit(&(object), memory_order_relaxed)
#define MPOOL_STORE(object, value) atomic_store_explicit(&(object), value, memory_order_relaxed)
#define MPOOL_ACQUIRE(object) atomic_load_explicit(&(object), memory_order_acquire)
#define MPOOL_RELEASE(object, value) atomic_store_explicit(&(object), value, memory_order_release)

#define MPOOL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MPOOL_CONTAINER_OF(pointer, type, member)                                                  \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define MPOOL_CACHE_LINE 64
#define MPOOL_KIB ((size_t)1 << 10)
#define MPOOL_MIB ((size_t)1 << 20)
#define MPOOL_GIB ((size_t)1 << 30)

MPOOL_INLINE bool mpool_is_power_of_two(uint64_t value)
{
    return value != 0 && (value & (value - 1)) == 0;
}

/* Neither of these takes 0. */
MPOOL_INLINE unsigned mpool_lowest_bit(uint64_t value)
{
    return (unsigned)__builtin_ctzll(value);
}

MPOOL_INLINE unsigned mpool_highest_bit(uint64_t value)
{
    return 63U ^ (unsigned)__builtin_clzll(value);
}

MPOOL_INLINE uint64_t mpool_round_down(uint64_t value, uint64_t power_of_two)
{
    return value & ~(power_of_two - 1);
}

MPOOL_INLINE uint64_t mpool_round_up(uint64_t value, uint64_t power_of_two)
{
    return mpool_round_down(value + power_of_two - 1, power_of_two);
}

MPOOL_INLINE uint64_t mpool_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

MPOOL_INLINE uint64_t mpool_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

#endif
