/* CUDA memory: on a device, managed, or pinned on the host. */
#include "config.h"
#include "mpool_gpu/create.h"

#include <limits.h>
#include <mpool/heap.h>
#include <string.h>

#define DEVICE_HELP "The CUDA device's ordinal"
#define UNIT_HELP "What a fixed segment is carved in: a power of two"

static const mpool_option_t params[] = {
    {MPOOL_OPTION("device", MPOOL_TYPE_INT, DEVICE_HELP), .default_value = "0", .max = INT_MAX},
    {MPOOL_OPTION("unit", MPOOL_TYPE_SIZE, UNIT_HELP), .default_value = "256"},
    {0},
};

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"),
     .choices = "cuda:device|cuda:managed|cuda:host"},
    {MPOOL_OPTION("device", MPOOL_TYPE_TEXT,
                  DEVICE_HELP "; local for this rank's, or current for this thread's"),
     .tier = MPOOL_BOTH_TIERS, .resolve = mpool_gpu_resolve_device},
    {MPOOL_OPTION("prefer", MPOOL_TYPE_CHOICE, "Managed memory: where its pages should stay"),
     .choices = "device|host", .tier = "cuda:managed"},
    {MPOOL_OPTION("prefetch", MPOOL_TYPE_BOOL,
                  "Managed memory: move each new segment there, or to the device, at once"),
     .tier = "cuda:managed"},
    {MPOOL_OPTION("shareable", MPOOL_TYPE_BOOL, "Other processes can open its blocks")},
    {MPOOL_OPTION("fixed", MPOOL_TYPE_BOOL, "Take all of size= at once, as one segment")},
    {MPOOL_OPTION("unit", MPOOL_TYPE_SIZE, UNIT_HELP)},
    {MPOOL_OPTION("size", MPOOL_TYPE_SHARE, "The most that the pool may take from its source"),
     .min = 1, .max = INT64_MAX},
    MPOOL_SHARE_HINT,
    MPOOL_HEAP_TUNING_HINTS,
    {0},
};

static unsigned traits(const mpool_request_t *request)
{
    const char *type = mpool_request_hint(request, "type");
    bool on_host = type && strcmp(type, "cuda:host") == 0;
    return MPOOL_TRAIT_MAY_FALL_BACK | (on_host ? MPOOL_TRAIT_HOST_MEMORY : 0);
}

const mpool_component_t mpool_gpu_component = {
    MPOOL_COMPONENT("gpu", "CUDA device, managed and pinned memory", 10),
    .flags = MPOOL_COMPONENT_TAKES_RANGE | (HAVE_CUDA ? MPOOL_COMPONENT_STARTS_DRIVER : 0),
    .params = params,
    .hints = hints,
    .query = mpool_gpu_query,
    .create = mpool_gpu_create,
    .open_source = mpool_gpu_open_source,
    .traits = traits,
    .sharing = &mpool_gpu_sharing};
