#include "mpool_shadow/segment.h"

#include "monitor/ucx_loader.h"
#include "util/compiler.h"
#include "util/number.h"
#include "util/os.h"

#include <sys/mman.h>
#include <ucp/api/ucp.h>

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(ucp_init_version) X(ucp_cleanup) X(ucp_mem_map) X(ucp_mem_unmap) X(ucp_mem_query)            \
    X(ucp_rkey_pack) X(ucp_rkey_buffer_release) X(ucp_ep_rkey_unpack) X(ucp_rkey_ptr)              \
    X(ucp_rkey_destroy) X(ucs_status_string) X(ucp_config_read) X(ucp_config_release)
// clang-format on

#define MEMBER(name) MPOOL_FUNCTION(name);
#define SYMBOL(name) MPOOL_SYMBOL(ucp_api_t, name),

typedef struct {
    FUNCTIONS(MEMBER)
} ucp_api_t;

static ucp_api_t api;
static void *library;

#define UCX(name, ...) checked(#name, api.name(__VA_ARGS__))

static mpool_status_t checked(const char *call, ucs_status_t result)
{
    if (result == UCS_OK)
        return MPOOL_OK;
    if (result == UCS_ERR_NO_MEMORY)
        return MPOOL_FAIL(MPOOL_ERR_NO_MEMORY,
                          "%s is out of memory; lower size=, or raise `ulimit -l`", call);
    return MPOOL_FAIL(MPOOL_ERR_SYSTEM, "%s failed: %s; UCX_LOG_LEVEL=info says more", call,
                      api.ucs_status_string(result));
}

mpool_status_t mpool_ucx_check(void)
{
    if (mpool_ucx_may_load() != MPOOL_OK)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "another library hooks munmap, and loading UCX now would "
                          "overwrite its hooks; link the program with -lucp");
    return MPOOL_OK;
}

static mpool_status_t open_context(mpool_ucx_segment_t *segment)
{
    ucp_params_t params = {.field_mask =
                               UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                           .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
                           .mt_workers_shared = 1};
    ucp_context_h context = NULL;
    ucp_config_t *config = NULL;
    mpool_status_t status = UCX(ucp_config_read, NULL, NULL, &config);
    if (status != MPOOL_OK)
        return status;
    status = UCX(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
    api.ucp_config_release(config);
    segment->memory.context = context;
    segment->owns_context = status == MPOOL_OK;
    return status;
}

/* UCX maps a fixed address over whatever is there, so this looks first. */
static mpool_status_t check_vacant(void *base, size_t size)
{
    if (mpool_os_hold_addresses(base, size)) {
        munmap(base, size);
        return MPOOL_OK;
    }
    return MPOOL_FAIL(
        MPOOL_ERR_UNAVAILABLE,
        "the %s at address=%p are in use, or beyond user addresses; choose another address",
        mpool_format_size(size).text, base);
}

static mpool_status_t map(mpool_ucx_memory_t *memory, bool allocate)
{
    bool fixed = allocate && memory->base;
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = memory->base,
        .length = memory->size + (memory->base ? 0 : MPOOL_SEGMENT_ALIGN),
        .flags = (allocate ? UCP_MEM_MAP_ALLOCATE : 0U) | (fixed ? UCP_MEM_MAP_FIXED : 0U)};
    mpool_status_t status = fixed ? check_vacant(memory->base, memory->size) : MPOOL_OK;
    if (status != MPOOL_OK)
        return status;
    ucp_mem_h handle = NULL;
    status = UCX(ucp_mem_map, memory->context, &params, &handle);
    if (status != MPOOL_OK)
        return status;
    memory->memory = handle;
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    status = UCX(ucp_mem_query, handle, &mapped);
    if (!memory->base)
        memory->base = (void *)mpool_round_up((uintptr_t)mapped.address, MPOOL_SEGMENT_ALIGN);
    return status;
}

mpool_status_t mpool_ucx_segment_open(mpool_ucx_segment_t *segment, bool allocate)
{
    static const mpool_symbol_t symbols[] = {FUNCTIONS(SYMBOL)};
    mpool_ucx_memory_t *memory = &segment->memory;
    mpool_status_t status =
        library ? MPOOL_OK
                : mpool_ucx_open("libucp.so.0", symbols, MPOOL_COUNT_OF(symbols), &api, &library);
    if (status == MPOOL_OK && !memory->context)
        status = open_context(segment);
    if (status == MPOOL_OK)
        status = map(memory, allocate);
    void *key = NULL;
    if (status == MPOOL_OK)
        status = UCX(ucp_rkey_pack, memory->context, memory->memory, &key, &memory->key_size);
    memory->key = key;
    if (status != MPOOL_OK)
        mpool_ucx_segment_close(segment);
    return status;
}

void mpool_ucx_segment_close(const mpool_ucx_segment_t *segment)
{
    const mpool_ucx_memory_t *memory = &segment->memory;
    if (memory->key)
        api.ucp_rkey_buffer_release((void *)memory->key);
    if (memory->memory)
        api.ucp_mem_unmap(memory->context, memory->memory);
    if (segment->owns_context)
        api.ucp_cleanup(memory->context);
}

mpool_status_t mpool_ucx_key_unpack(void *endpoint, const void *packed, void **key)
{
    ucp_rkey_h unpacked = NULL;
    mpool_status_t status = UCX(ucp_ep_rkey_unpack, endpoint, packed, &unpacked);
    if (status == MPOOL_OK)
        *key = unpacked;
    return status;
}

mpool_status_t mpool_ucx_key_pointer(void *key, uint64_t address, void **direct)
{
    if (api.ucp_rkey_ptr(key, address, direct) != UCS_OK)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "UCX can't map that peer's memory: it is on another machine, or UCX did "
                          "not allocate it; use mpool_symheap_remote");
    return MPOOL_OK;
}

void mpool_ucx_key_destroy(void *key)
{
    api.ucp_rkey_destroy(key);
}
