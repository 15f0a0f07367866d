#include "heap/central.h"

#include "heap/page_map.h"
#include "heap/segment.h"

_Static_assert(sizeof(mpool_slab_t) <= MPOOL_CACHE_LINE, "a slab's header is one line");
_Static_assert(offsetof(mpool_span_t, states) < MPOOL_CACHE_LINE, "a single span is one line");

mpool_cut_t mpool_cut_for(size_t size, size_t align, bool tight)
{
    size_t last = mpool_last_offset(size, align - 1);
    bool in_slab = last >> MPOOL_SLAB_SHIFT == 0;
    if (align > MPOOL_PAGE || last >> MPOOL_LARGEST_SHIFT || (tight && last >= MPOOL_PAGE)) {
        size_t bytes = mpool_round_up(size, MPOOL_PAGE);
        return (mpool_cut_t){bytes, mpool_class_of_exact(bytes), bytes,
                             mpool_max(align, MPOOL_PAGE)};
    }
    size_t size_class = mpool_class_of(last);
    size = mpool_class_size(size_class);
    size_t bytes = in_slab && !tight ? mpool_slab_bytes(size) : mpool_round_up(size, MPOOL_PAGE);
    return (mpool_cut_t){size, size_class, bytes, MPOOL_PAGE};
}

static mpool_slab_t *slab_of(mpool_span_t *span)
{
    return (void *)((char *)span - MPOOL_CACHE_LINE);
}

static mpool_span_t *span_of(mpool_slab_t *slab)
{
    return (void *)((char *)slab + MPOOL_CACHE_LINE);
}

static size_t record_lines(size_t blocks)
{
    size_t bytes = offsetof(mpool_span_t, states) + blocks + (blocks > 1 ? MPOOL_CACHE_LINE : 0);
    return (bytes + MPOOL_CACHE_LINE - 1) / MPOOL_CACHE_LINE;
}

static size_t mapped_pages(const mpool_span_t *span)
{
    return span->blocks == 1 ? 1 : ((span->blocks - 1U) * span->size >> MPOOL_PAGE_SHIFT) + 1;
}

static void init_slab(mpool_arena_t *arena, mpool_span_t *span)
{
    mpool_slab_t *slab = slab_of(span);
    for (unsigned word = 0, left = span->blocks; word < MPOOL_COUNT_OF(slab->free); word++) {
        slab->free[word] = left >= 64 ? UINT64_MAX : (UINT64_C(1) << left) - 1;
        left -= (unsigned)mpool_min(left, 64);
    }
    slab->free_count = span->blocks;
    mpool_list_append(&arena->slabs[span->size_class], &slab->link);
}

/* Newton's method: an odd number is its own inverse in 3 bits, and each step doubles that. */
static uint64_t inverse_of(uint64_t odd)
{
    uint64_t inverse = odd;
    for (int step = 0; step < 5; step++)
        inverse *= 2 - odd * inverse;
    return inverse;
}

static char *start_of(const mpool_extent_t *extent)
{
    return (char *)(extent->start << MPOOL_PAGE_SHIFT);
}

static mpool_span_t *span_at(const mpool_extent_t *extent)
{
    return mpool_extent_is_used(extent) ? mpool_page_map_get(start_of(extent)) : NULL;
}

static bool would_strand(const mpool_heap_segment_t *segment, size_t bytes)
{
    return segment->oversized && bytes < segment->mapping.size / 4;
}

/* A small block would strand an idle, oversized segment, so that goes back instead. */
static mpool_extent_id_t take_pages(mpool_arena_t *arena, const mpool_cut_t *cut)
{
    for (;;) {
        mpool_extent_id_t extent =
            mpool_extents_take(&arena->extents, cut->span_bytes >> MPOOL_PAGE_SHIFT,
                               cut->span_align >> MPOOL_PAGE_SHIFT);
        if (!extent)
            return 0;
        mpool_heap_segment_t *segment =
            mpool_segment_of_extent(arena, start_of(&arena->extents.nodes[extent]));
        if (segment->used || !would_strand(segment, cut->span_bytes) || !mpool_may_release())
            return extent;
        mpool_extents_give(&arena->extents, extent);
        mpool_segment_detach(segment);
    }
}

static mpool_taken_t new_span(mpool_arena_t *arena, const mpool_cut_t *cut, mpool_span_t **made)
{
    mpool_heap_t *heap = arena->heap;
    mpool_extents_t *extents = &arena->extents;
    if (!mpool_extents_prepare(extents))
        return MPOOL_NO_METADATA;
    mpool_extent_id_t extent = take_pages(arena, cut);
    if (!extent)
        return MPOOL_NO_ROOM;
    char *start = start_of(&extents->nodes[extent]);
    size_t blocks = cut->span_bytes == cut->size ? 1 : cut->span_bytes / cut->size;
    void *record = NULL;
    if (!mpool_page_map_prepare(start) ||
        !mpool_page_map_prepare(start + (blocks - 1) * cut->size) ||
        !(record = mpool_records_take(&heap->records, record_lines(blocks)))) {
        mpool_extents_give(extents, extent);
        return MPOOL_NO_METADATA;
    }
    mpool_span_t *span = blocks == 1 ? record : span_of(record);
    span->start = start;
    span->twos = (uint8_t)(blocks == 1 ? 0 : mpool_lowest_bit(cut->size));
    span->inverse = blocks == 1 ? 1 : inverse_of(cut->size >> span->twos);
    span->pool = heap->pool;
    span->slot = heap->is_direct ? arena->slot : MPOOL_NO_SLOT;
    span->size_class = (uint16_t)cut->size_class;
    span->blocks = (uint32_t)blocks;
    span->size = cut->size;
    span->segment = mpool_segment_of_extent(arena, start);
    span->extent = extent;
    if (blocks > 1)
        init_slab(arena, span);
    mpool_page_map_set(start, mapped_pages(span), span);
    *made = span;
    return mpool_segment_use(span->segment, start, cut->span_bytes) ? MPOOL_TAKEN_UNTOUCHED
                                                                    : MPOOL_TAKEN;
}

static void drop_span(mpool_heap_t *heap, mpool_span_t *span)
{
    mpool_heap_segment_t *segment = span->segment;
    mpool_extents_t *extents = &segment->arena->extents;
    size_t bytes = extents->nodes[span->extent].count << MPOOL_PAGE_SHIFT;
    mpool_page_map_set(span->start, mapped_pages(span), NULL);
    mpool_extents_give(extents, span->extent);
    mpool_records_give(&heap->records, span->blocks == 1 ? (void *)span : slab_of(span),
                       record_lines(span->blocks));
    mpool_segment_unuse(segment, bytes);
}

/* Fills `blocks` backwards, so that a cache hands them out in the order of their addresses. */
static size_t take_from_slab(mpool_span_t *span, mpool_block_t *blocks, size_t most)
{
    mpool_slab_t *slab = slab_of(span);
    size_t count = mpool_min(most, slab->free_count);
    for (size_t word = 0, left = count; left > 0; word++) {
        uint64_t free = slab->free[word];
        for (; free && left > 0; free &= free - 1) {
            size_t index = word * 64 + mpool_lowest_bit(free);
            blocks[--left] =
                (mpool_block_t){span->start + index * span->size, &span->states[index]};
        }
        slab->free[word] = free;
    }
    slab->free_count -= (unsigned)count;
    if (slab->free_count == 0)
        mpool_list_remove(&slab->link);
    return count;
}

static void count_out(mpool_heap_t *heap, uint64_t bytes)
{
    heap->out_bytes += bytes;
    mpool_heap_note_peak(heap);
}

bool mpool_central_has_slab(const mpool_arena_t *arena, const mpool_cut_t *cut)
{
    return cut->size_class < MPOOL_SLAB_CLASSES && cut->span_align == MPOOL_PAGE &&
           !mpool_list_is_empty(&arena->slabs[cut->size_class]);
}

mpool_taken_t mpool_central_take(mpool_arena_t *arena, const mpool_cut_t *cut,
                                 mpool_block_t *blocks, size_t *count)
{
    mpool_span_t *span = NULL;
    mpool_taken_t taken = MPOOL_TAKEN;
    if (mpool_central_has_slab(arena, cut))
        span = span_of(MPOOL_CONTAINER_OF(arena->slabs[cut->size_class].next, mpool_slab_t, link));
    else
        taken = new_span(arena, cut, &span);
    if (!span)
        return taken;
    if (span->blocks == 1) {
        blocks[0] = (mpool_block_t){span->start, span->states};
        *count = 1;
    } else {
        *count = take_from_slab(span, blocks, *count);
    }
    arena->heap->out_blocks += *count;
    count_out(arena->heap, *count * span->size);
    return taken;
}

/* True if that was the slab's last block. */
static bool give_to_slab(mpool_span_t *span, size_t index)
{
    mpool_slab_t *slab = slab_of(span);
    MPOOL_ASSERT(index < span->blocks && !(slab->free[index / 64] >> (index % 64) & 1));
    slab->free[index / 64] |= UINT64_C(1) << (index % 64);
    if (slab->free_count++ == 0)
        mpool_list_append(&span->segment->arena->slabs[span->size_class], &slab->link);
    if (slab->free_count < span->blocks)
        return false;
    mpool_list_remove(&slab->link);
    return true;
}

void mpool_central_give(mpool_heap_t *heap, const mpool_block_t *blocks, size_t count)
{
    for (const mpool_block_t *block = blocks; block < blocks + count; block++) {
        mpool_span_t *span = mpool_page_map_get(block->address);
        MPOOL_ASSERT(span->segment->arena->heap == heap && MPOOL_LOAD(*block->state) == 0);
        mpool_heap_count_in(heap, 1, span->size);
        if (span->blocks == 1 || give_to_slab(span, (size_t)(block->state - span->states)))
            drop_span(heap, span);
    }
}

bool mpool_central_resize(mpool_span_t *span, size_t size)
{
    mpool_arena_t *arena = span->segment->arena;
    mpool_extents_t *extents = &arena->extents;
    MPOOL_ASSERT(span->blocks == 1);
    size_t old_bytes = extents->nodes[span->extent].count << MPOOL_PAGE_SHIFT;
    size_t bytes = mpool_round_up(size, MPOOL_PAGE);
    if (!mpool_extents_prepare(extents) ||
        !mpool_extents_resize(extents, span->extent, bytes >> MPOOL_PAGE_SHIFT))
        return false;
    mpool_segment_use(span->segment, span->start, bytes);
    mpool_segment_unuse(span->segment, old_bytes);
    arena->heap->out_bytes -= span->size;
    count_out(arena->heap, bytes);
    span->size = bytes;
    /* In a cache, what is left of a huge block would hold on to its segment. */
    span->size_class = (uint16_t)(would_strand(span->segment, bytes) ? MPOOL_NO_CLASS
                                                                     : mpool_class_of_exact(bytes));
    return true;
}

mpool_span_t *mpool_central_find(mpool_heap_t *heap, const void *address)
{
    mpool_span_t *span = mpool_page_map_get(address);
    if (span)
        return span->segment->arena->heap == heap ? span : NULL;
    const mpool_heap_segment_t *segment = mpool_segment_at(heap, address);
    if (!segment || segment->used == 0)
        return NULL;
    const mpool_extents_t *extents = &segment->arena->extents;
    mpool_extent_id_t id =
        mpool_extents_find_holder(extents, segment->fence, (uintptr_t)address >> MPOOL_PAGE_SHIFT);
    return id ? span_at(&extents->nodes[id]) : NULL;
}

void mpool_central_forget(mpool_heap_segment_t *segment)
{
    const mpool_extent_t *nodes = segment->arena->extents.nodes;
    for (mpool_extent_id_t id = nodes[segment->fence].after; id != segment->fence;
         id = nodes[id].after) {
        const mpool_span_t *span = span_at(&nodes[id]);
        if (span)
            mpool_page_map_set(span->start, mapped_pages(span), NULL);
    }
}
