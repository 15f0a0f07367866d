/* One segment that is registered with UCX once, and carved by the shadow allocator. */
#include "mpool_shadow/placement.h"
#include "pages/pages.h"
#include "util/error.h"
#include "util/os.h"
#include "util/param.h"

#include <mpool/heap.h>

#define SIZE_HELP "The size of the segment"

/* Memory on a network card takes only whole words. Blocks have room for the rounding. */
typedef uint64_t word_t;

static mpool_status_t copy(void *arg, void *to, const void *from, size_t size)
{
    const mpool_ucx_segment_t *segment = arg;
    size = mpool_round_up(size, sizeof(word_t));
    if (segment->copy)
        return segment->copy(segment->arg, to, from, size);
    for (size_t i = 0; i < size / sizeof(word_t); i++)
        ((volatile word_t *)to)[i] = ((const volatile word_t *)from)[i];
    return MPOOL_OK;
}

static mpool_status_t zero(void *arg, void *block, size_t size)
{
    static const word_t zeros[512];
    const mpool_ucx_segment_t *segment = arg;
    if (segment->zero)
        return segment->zero(segment->arg, block, mpool_round_up(size, sizeof(word_t)));
    mpool_status_t status = MPOOL_OK;
    for (size_t done = 0; done < size && status == MPOOL_OK; done += sizeof zeros)
        status = copy(arg, (char *)block + done, zeros, mpool_min(size - done, sizeof zeros));
    return status;
}

static void close_segment(void *segment)
{
    mpool_ucx_segment_close(segment);
    mpool_shadow_close_placement(segment);
    mpool_metadata_free(segment);
}

static void *extension(mpool_module_t *module, const char *name, const void *block)
{
    return strcmp(name, MPOOL_UCX_MEMORY_EXTENSION) == 0
               ? &((mpool_ucx_segment_t *)module)->memory
               : module->inner->extension(module->inner, name, block);
}

static mpool_status_t query(const mpool_request_t *request)
{
    if (mpool_request_options(request)->base && mpool_request_hint(request, "address"))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "takes address= or a caller's range, not both");
    if ((uint64_t)mpool_request_number(request, "address", 0) % mpool_os_page_size())
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "address= must be the start of a page, a multiple of %#zx",
                          mpool_os_page_size());
    mpool_status_t status = mpool_ucx_check();
    return status == MPOOL_OK ? mpool_shadow_check_placement(request) : status;
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    const mpool_options_t *options = mpool_request_options(request);
    size_t size = (size_t)mpool_request_number(
        request, "size", options->base ? INT64_MAX : mpool_param("mpool_shadow_size").number);
    mpool_ucx_segment_t *segment = mpool_metadata_alloc(sizeof *segment);
    if (!segment)
        return MPOOL_FAIL_METADATA();
    *segment = (mpool_ucx_segment_t){
        .memory = {.struct_size = sizeof segment->memory,
                   .context = options->context,
                   .base = options->base ? options->base
                                         : (void *)mpool_request_number(request, "address", 0),
                   .size = options->base ? mpool_min(size, options->size) : size},
        .copy = options->copy,
        .zero = options->zero,
        .arg = options->arg};
    mpool_status_t status = options->base ? mpool_ucx_segment_open(segment, false)
                                          : mpool_shadow_open_placed(request, segment);
    if (status != MPOOL_OK) {
        mpool_shadow_close_placement(segment);
        mpool_metadata_free(segment);
        return status;
    }
    mpool_range_t range = {.struct_size = sizeof range,
                           .base = segment->memory.base,
                           .size = segment->memory.size,
                           .capabilities =
                               options->copy ? 0 : MPOOL_CAN_CPU_ACCESS | MPOOL_CAN_MPI_ALLOC_MEM,
                           .remedy = "raise the hint size=, or the parameter mpool_shadow_size",
                           .copy = copy,
                           .zero = zero,
                           .close = close_segment,
                           .arg = segment};
    segment->module =
        (mpool_module_t){.struct_size = sizeof segment->module, .extension = extension};
    status = mpool_heap_create_fixed(request, &range, &segment->module.inner);
    if (status == MPOOL_OK)
        *module = &segment->module;
    else
        close_segment(segment);
    return status;
}

static const mpool_option_t params[] = {
    {MPOOL_OPTION("size", MPOOL_TYPE_SIZE, SIZE_HELP), .default_value = "256M", .min = 1,
     .max = INT64_MAX},
    {0},
};

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("size", MPOOL_TYPE_SIZE, SIZE_HELP), .min = 1, .max = INT64_MAX},
    {MPOOL_OPTION("address", MPOOL_TYPE_INT, "Where the segment starts, such as 0x200000000000"),
     .min = 1, .max = INT64_MAX},
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"), .choices = MPOOL_HOST_TYPES},
    {MPOOL_OPTION("policy", MPOOL_TYPE_CHOICE, MPOOL_POLICY_HELP), .choices = MPOOL_POLICY_CHOICES},
    MPOOL_PAGE_SIZE_HINT,
    MPOOL_NODE_HINTS,
    {MPOOL_OPTION("dir", MPOOL_TYPE_TEXT, MPOOL_DIR_HELP)},
    {0},
};

const mpool_component_t mpool_shadow_component = {
    MPOOL_COMPONENT("shadow", "One segment registered with UCX, for a symmetric heap", 20),
    .flags = MPOOL_COMPONENT_TAKES_RANGE | MPOOL_COMPONENT_TAKES_CONTEXT,
    .params = params,
    .hints = hints,
    .query = query,
    .create = create,
    .traits = mpool_pages_traits};
