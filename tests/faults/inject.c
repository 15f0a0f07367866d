#include "inject.h"

#include "config.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#if HAVE_HWLOC
#include <hwloc.h>
#endif
#if HAVE_UCX
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
static long countdown;
static bool keeps_failing;
static const char *victim;
static holdings_t held;
static void *blocks[1 << 14];

void inject_start(long nth, bool lasting)
{
    countdown = nth;
    keeps_failing = lasting;
    victim = NULL;
}

void inject_stop(void)
{
    countdown = 0;
}

const char *inject_victim(void)
{
    return victim;
}

holdings_t inject_holdings(void)
{
    return held;
}

static bool fails(const char *call)
{
    if (countdown == 0 || --countdown > 0)
        return false;
    countdown = keeps_failing;
    victim = victim ? victim : call;
    errno = ENOMEM;
    return true;
}

/* Complemented, so that the leak checker doesn't take this list for a reference. */
static void *remember(void *block)
{
    if (block && held.blocks == sizeof blocks / sizeof *blocks)
        abort();
    if (block)
        blocks[held.blocks++] = (void *)~(size_t)block;
    return block;
}

static void forget(size_t address)
{
    for (long i = held.blocks - 1; i >= 0; i--) {
        if (blocks[i] == (void *)~address) {
            blocks[i] = blocks[--held.blocks];
            return;
        }
    }
}

#define WRAP(result, name, parameters, failure, success)                                           \
    result __real_##name parameters;                                                               \
    result __wrap_##name parameters                                                                \
    {                                                                                              \
        return fails(#name) ? (failure) : (success);                                               \
    }

// clang-format off
WRAP(void *, malloc, (size_t size), NULL, remember(__real_malloc(size)))
WRAP(void *, calloc, (size_t count, size_t size), NULL, remember(__real_calloc(count, size)))
WRAP(void *, aligned_alloc, (size_t align, size_t size), NULL, remember(__real_aligned_alloc(align, size)))
WRAP(void *, realloc, (void *old, size_t size), NULL, (forget((size_t)old), remember(__real_realloc(old, size))))
WRAP(char *, strdup, (const char *text), NULL, remember(__real_strdup(text)))
WRAP(char *, realpath, (const char *path, char *to), NULL, remember(__real_realpath(path, to)))
WRAP(void *, mpool_metadata_alloc, (size_t size), NULL, remember(__real_mpool_metadata_alloc(size)))
WRAP(void *, dlopen, (const char *file, int flags), __real_dlopen("/absent", flags), __real_dlopen(file, flags))
WRAP(int, eventfd, (unsigned count, int flags), -1, __real_eventfd(count, flags))
WRAP(int, posix_fallocate, (int file, off_t at, off_t size), ENOSPC, __real_posix_fallocate(file, at, size))
WRAP(int, pthread_create, (pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *), void *arg),
     EAGAIN, __real_pthread_create(thread, attributes, body, arg))
WRAP(int, pthread_key_create, (pthread_key_t *key, void (*end)(void *)), EAGAIN, __real_pthread_key_create(key, end))
WRAP(int, pthread_setspecific, (pthread_key_t key, const void *value), ENOMEM, __real_pthread_setspecific(key, value))
WRAP(int, pthread_atfork, (void (*before)(void), void (*parent)(void), void (*child)(void)),
     ENOMEM, __real_pthread_atfork(before, parent, child))
#if HAVE_HWLOC
WRAP(int, hwloc_topology_init, (hwloc_topology_t *topology), -1, __real_hwloc_topology_init(topology))
WRAP(int, hwloc_topology_load, (hwloc_topology_t topology), -1, __real_hwloc_topology_load(topology))
#endif
// clang-format on

void __real_free(void *block);
void __wrap_free(void *block)
{
    forget((size_t)block);
    __real_free(block);
}

void __real_mpool_metadata_free(void *record);
void __wrap_mpool_metadata_free(void *record)
{
    forget((size_t)record);
    __real_mpool_metadata_free(record);
}

static void *count_mapping(void *base, size_t size)
{
    held.mapped += base == MAP_FAILED ? 0 : (long)size;
    return base;
}

WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
     MAP_FAILED, count_mapping(__real_mmap(at, size, access, flags, file, offset), size))

int __real_munmap(void *base, size_t size);
int __wrap_munmap(void *base, size_t size)
{
    held.mapped -= (long)size;
    return __real_munmap(base, size);
}

/* Vendors' functions come from dlsym, which hands out these in their place. */
#define SHIM(result, name, parameters, value)                                                      \
    static result(*real_##name) parameters;                                                        \
    static result shim_##name parameters                                                           \
    {                                                                                              \
        return (value);                                                                            \
    }
#define OFFER(name)                                                                                \
    if (strcmp(symbol, #name) == 0)                                                                \
    return *(void **)&real_##name = found, (void *)shim_##name

// clang-format off
SHIM(int, memkind_check_available, (void *kind), fails("memkind_check_available") ? -1 : real_memkind_check_available(kind))
SHIM(void *, memkind_default_mmap, (void *kind, void *at, size_t size),
     fails("memkind_default_mmap") ? MAP_FAILED : count_mapping(real_memkind_default_mmap(kind, at, size), size))

#if HAVE_UCX
static ucs_status_t count_object(ucs_status_t status)
{
    held.vendor_objects += status == UCS_OK;
    return status;
}

#define MAKES(name, parameters, ...) \
    SHIM(ucs_status_t, name, parameters, fails(#name) ? UCS_ERR_NO_MEMORY : count_object(real_##name(__VA_ARGS__)))
#define ENDS(name, parameters, ...) \
    SHIM(int, name, parameters, (held.vendor_objects--, ((void (*) parameters)(void *)real_##name)(__VA_ARGS__), 0))
MAKES(ucp_init_version, (unsigned major, unsigned minor, const void *params, const void *config, void *context),
      major, minor, params, config, context)
MAKES(ucp_config_read, (const char *prefix, const char *file, void *config), prefix, file, config)
MAKES(ucp_mem_map, (void *context, const void *params, void *memory), context, params, memory)
MAKES(ucp_rkey_pack, (void *context, void *memory, void *key, void *size), context, memory, key, size)
MAKES(ucp_ep_rkey_unpack, (void *endpoint, const void *packed, void *key), endpoint, packed, key)
/* The handler stays for the life of the process, so it is no leak. */
SHIM(ucs_status_t, ucm_set_event_handler, (int events, int priority, ucm_event_callback_t hear, void *arg),
     fails("ucm_set_event_handler") ? UCS_ERR_IO_ERROR : real_ucm_set_event_handler(events, priority, hear, arg))
ENDS(ucp_config_release, (void *config), config)
ENDS(ucp_cleanup, (void *context), context)
ENDS(ucp_mem_unmap, (void *context, void *memory), context, memory)
ENDS(ucp_rkey_buffer_release, (void *key), key)
ENDS(ucp_rkey_destroy, (void *key), key)
SHIM(ucs_status_t, ucp_mem_query, (void *memory, void *attributes),
     fails("ucp_mem_query") ? UCS_ERR_IO_ERROR : real_ucp_mem_query(memory, attributes))
#endif
// clang-format on

void *__real_dlsym(void *library, const char *symbol);
void *__wrap_dlsym(void *library, const char *symbol)
{
    void *found = fails("dlsym") ? NULL : __real_dlsym(library, symbol);
    if (!found)
        return NULL;
    OFFER(memkind_check_available);
    OFFER(memkind_default_mmap);
#if HAVE_UCX
    OFFER(ucp_init_version);
    OFFER(ucp_config_read);
    OFFER(ucp_config_release);
    OFFER(ucp_mem_map);
    OFFER(ucp_mem_query);
    OFFER(ucp_rkey_pack);
    OFFER(ucp_ep_rkey_unpack);
    OFFER(ucm_set_event_handler);
    OFFER(ucp_cleanup);
    OFFER(ucp_mem_unmap);
    OFFER(ucp_rkey_buffer_release);
    OFFER(ucp_rkey_destroy);
#endif
    return found;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
