#include "mpool_shadow/segment.h"

#include "util/number.h"
#include "util/os.h"
#include "util/ucp.h"
#include "util/ucx_loader.h"

#include <sys/mman.h>

mpool_status_t mpool_ucx_check(void)
{
    if (!mpool_ucx_may_load())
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
    mpool_status_t status = MPOOL_UCP(ucp_config_read, NULL, NULL, &config);
    if (status != MPOOL_OK)
        return status;
    status = MPOOL_UCP(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
    mpool_ucp.ucp_config_release(config);
    segment->memory.context = context;
    segment->owns_context = status == MPOOL_OK;
    return status;
}

/* UCX maps a fixed address over whatever is there, so nothing else may get there until it has. */
static mpool_status_t hold_addresses(void *base, size_t size)
{
    if (mpool_os_hold_addresses(base, size))
        return MPOOL_OK;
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
    mpool_status_t status = fixed ? hold_addresses(memory->base, memory->size) : MPOOL_OK;
    if (status != MPOOL_OK)
        return status;
    ucp_mem_h handle = NULL;
    status = MPOOL_UCP(ucp_mem_map, memory->context, &params, &handle);
    if (status != MPOOL_OK && fixed)
        munmap(memory->base, memory->size);
    if (status != MPOOL_OK)
        return status;
    memory->memory = handle;
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    status = MPOOL_UCP(ucp_mem_query, handle, &mapped);
    if (!memory->base)
        memory->base = (void *)mpool_round_up((uintptr_t)mapped.address, MPOOL_SEGMENT_ALIGN);
    return status;
}

mpool_status_t mpool_ucx_segment_open(mpool_ucx_segment_t *segment, bool allocate)
{
    mpool_ucx_memory_t *memory = &segment->memory;
    mpool_status_t status = mpool_ucp_load();
    if (status == MPOOL_OK && !memory->context)
        status = open_context(segment);
    if (status == MPOOL_OK)
        status = map(memory, allocate);
    void *key = NULL;
    if (status == MPOOL_OK)
        status = MPOOL_UCP(ucp_rkey_pack, memory->context, memory->memory, &key, &memory->key_size);
    memory->key = key;
    if (status != MPOOL_OK)
        mpool_ucx_segment_close(segment);
    return status;
}

void mpool_ucx_segment_close(const mpool_ucx_segment_t *segment)
{
    const mpool_ucx_memory_t *memory = &segment->memory;
    if (memory->key)
        mpool_ucp.ucp_rkey_buffer_release((void *)memory->key);
    if (memory->memory)
        mpool_ucp.ucp_mem_unmap(memory->context, memory->memory);
    if (segment->owns_context)
        mpool_ucp.ucp_cleanup(memory->context);
}
