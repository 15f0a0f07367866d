#include "layer/audit/debugger.h"

#include "config.h"
#include "util/compiler.h"

#if HAVE_VALGRIND
#include <valgrind/memcheck.h>
#define MEMCHECK(request) request
#else
#define RUNNING_ON_VALGRIND 0
#define MEMCHECK(request)
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier) */
MPOOL_IF_LOADED void __asan_poison_memory_region(const volatile void *base, size_t size);
MPOOL_IF_LOADED void __asan_unpoison_memory_region(const volatile void *base, size_t size);
MPOOL_IF_LOADED void __asan_get_shadow_mapping(size_t *scale, size_t *offset);
MPOOL_IF_LOADED void __lsan_register_root_region(const void *base, size_t size);
MPOOL_IF_LOADED void __lsan_unregister_root_region(const void *base, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

/* From the legend of ASan's reports. They make it name the fault as it does for malloc. */
#define HEAP_REDZONE 0xfa
#define FREED_HEAP 0xfd

static bool has_asan(void)
{
    return __asan_poison_memory_region && __asan_get_shadow_mapping;
}

bool mpool_debugger_is_present(void)
{
    return has_asan() || RUNNING_ON_VALGRIND;
}

/* Volatile, or the loop becomes a memset, which ASan would check against the shadow's shadow. */
__attribute__((no_sanitize("address"))) static void poison(void *base, size_t size, uint8_t reason)
{
    if (!has_asan())
        return;
    size_t scale = 0;
    size_t offset = 0;
    __asan_get_shadow_mapping(&scale, &offset);
    __asan_poison_memory_region(base, size);
    uintptr_t at = (mpool_round_up((uintptr_t)base, (size_t)1 << scale) >> scale) + offset;
    uintptr_t end = (((uintptr_t)base + size) >> scale) + offset;
    while (at < end) {
        bool whole_word = at % sizeof(uint64_t) == 0 && end - at >= sizeof(uint64_t);
        if (whole_word)
            *(volatile uint64_t *)at = reason * (UINT64_MAX / UINT8_MAX);
        else
            *(volatile uint8_t *)at = reason;
        at += whole_word ? sizeof(uint64_t) : 1;
    }
}

void mpool_debugger_open(void *base, size_t size, bool defined)
{
    if (has_asan())
        __asan_unpoison_memory_region(base, size);
    (void)defined;
    MEMCHECK((void)(defined ? VALGRIND_MAKE_MEM_DEFINED(base, size)
                            : VALGRIND_MAKE_MEM_UNDEFINED(base, size)));
}

void mpool_debugger_fence(void *base, size_t size)
{
    poison(base, size, HEAP_REDZONE);
    MEMCHECK((void)VALGRIND_MAKE_MEM_NOACCESS(base, size));
}

void mpool_debugger_add_nest(const void *nest)
{
    (void)nest;
    MEMCHECK(if (nest) VALGRIND_CREATE_MEMPOOL(nest, 0, false));
}

void mpool_debugger_remove_nest(const void *nest)
{
    (void)nest;
    MEMCHECK(if (nest) VALGRIND_DESTROY_MEMPOOL(nest));
}

/* Blocks may hold the only pointers to memory from malloc, so the leak checker must read them. */
void mpool_debugger_add_segment(void *base, size_t size)
{
    mpool_debugger_fence(base, size);
    if (has_asan() && __lsan_register_root_region)
        __lsan_register_root_region(base, size);
}

void mpool_debugger_remove_segment(void *base, size_t size)
{
    mpool_debugger_open(base, size, true);
    if (has_asan() && __lsan_unregister_root_region)
        __lsan_unregister_root_region(base, size);
}

void mpool_debugger_alloc(const void *nest, void *block, size_t size)
{
    (void)nest;
    mpool_debugger_open(block, size, false);
    MEMCHECK(if (nest) VALGRIND_MEMPOOL_ALLOC(nest, block, size));
    MEMCHECK(if (!nest) VALGRIND_MALLOCLIKE_BLOCK(block, size, 0, false));
}

void mpool_debugger_free(const void *nest, void *block, size_t size)
{
    (void)nest;
    poison(block, mpool_round_up(size, sizeof(uint64_t)), FREED_HEAP);
    MEMCHECK(if (nest) VALGRIND_MEMPOOL_FREE(nest, block));
    MEMCHECK(if (!nest) VALGRIND_FREELIKE_BLOCK(block, 0));
}

void mpool_debugger_resize(const void *nest, void *block, size_t old_size, size_t size)
{
    MEMCHECK(if (nest) VALGRIND_MEMPOOL_CHANGE(nest, block, block, size));
    MEMCHECK(if (!nest) VALGRIND_RESIZEINPLACE_BLOCK(block, old_size, size, 0));
    if (size < old_size)
        mpool_debugger_fence((char *)block + size, old_size - size);
    else
        mpool_debugger_open((char *)block + old_size, size - old_size, nest != NULL);
}
