#include "layer/layer.h"

#include "util/metadata.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FORWARD(result, slot, parameters, ...)                                                     \
    static result forward_##slot parameters                                                        \
    {                                                                                              \
        return MPOOL_BELOW((mpool_layer_t *)self, slot, __VA_ARGS__);                              \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

// clang-format off
FORWARD(mpool_status_t, alloc,
        (mpool_module_t *self, size_t size, size_t align, unsigned flags, void **block),
        size, align, flags, block)
FORWARD(mpool_status_t, realloc, (mpool_module_t *self, void *block, size_t size, void **resized),
        block, size, resized)
FORWARD(mpool_status_t, free, (mpool_module_t *self, void *block), block)
FORWARD(mpool_status_t, release_memory, (mpool_module_t *self, void *base, size_t size), base, size)
FORWARD(bool, inspect, (mpool_module_t *self, const void *block, size_t *size, size_t *align),
        block, size, align)
FORWARD(mpool_status_t, lend,
        (mpool_module_t *self, void *base, size_t size, bool lent, void **block),
        base, size, lent, block)
FORWARD(mpool_status_t, copy, (void *self, void *to, const void *from, size_t size), to, from, size)
FORWARD(mpool_status_t, zero, (void *self, void *block, size_t size), block, size)
FORWARD(mpool_status_t, resize, (mpool_module_t *self, void *block, size_t size, bool *resized),
        block, size, resized)
FORWARD(mpool_status_t, stream_alloc,
        (mpool_module_t *self, size_t size, size_t align, unsigned flags, void *stream, void **block),
        size, align, flags, stream, block)
FORWARD(mpool_status_t, stream_free, (mpool_module_t *self, void *block, void *stream),
        block, stream)
FORWARD(void *, extension, (mpool_module_t *self, const char *name, const void *block), name, block)
FORWARD(mpool_status_t, place, (mpool_module_t *self, void *base, size_t size, unsigned flags),
        base, size, flags)
FORWARD(mpool_status_t, unplace, (mpool_module_t *self, void *base, size_t size), base, size)
// clang-format on

static mpool_status_t forward_trim(mpool_module_t *self)
{
    const mpool_layer_t *layer = (mpool_layer_t *)self;
    return layer->slots.trim ? layer->slots.trim(layer->below)
                             : layer->slots.inner->trim(layer->slots.inner);
}

static mpool_status_t forward_reset_peak(mpool_module_t *self)
{
    const mpool_layer_t *layer = (mpool_layer_t *)self;
    return layer->slots.reset_peak ? layer->slots.reset_peak(layer->below)
                                   : layer->slots.inner->reset_peak(layer->slots.inner);
}

static void forward_stats(mpool_module_t *self, mpool_stats_t *stats)
{
    MPOOL_BELOW((mpool_layer_t *)self, stats, stats);
}

void mpool_layer_finalize(mpool_module_t *module)
{
    mpool_layer_t *layer = (mpool_layer_t *)module;
    if (layer->slots.finalize)
        layer->slots.finalize(layer->below);
    else if (layer->slots.inner)
        layer->slots.inner->finalize(layer->slots.inner);
    mpool_metadata_free(layer);
}

void mpool_layer_init(mpool_layer_t *layer)
{
    const mpool_module_t *slots = &layer->slots;
    const mpool_module_t *inner = slots->inner ? slots->inner : &mpool_empty_module;
#define IF_BELOW(slot) .slot = slots->slot || inner->slot ? forward_##slot : NULL
    layer->module = (mpool_module_t){
        .struct_size = sizeof layer->module,
        .capabilities = slots->capabilities ? slots->capabilities : inner->capabilities,
        .default_align = slots->default_align ? slots->default_align : inner->default_align,
        IF_BELOW(alloc),
        IF_BELOW(realloc),
        IF_BELOW(free),
        IF_BELOW(release_memory),
        .finalize = mpool_layer_finalize,
        IF_BELOW(inspect),
        IF_BELOW(trim),
        IF_BELOW(stats),
        IF_BELOW(lend),
        IF_BELOW(copy),
        IF_BELOW(zero),
        IF_BELOW(resize),
        IF_BELOW(reset_peak),
        IF_BELOW(stream_alloc),
        IF_BELOW(stream_free),
        IF_BELOW(extension),
        IF_BELOW(place),
        IF_BELOW(unplace)};
}
