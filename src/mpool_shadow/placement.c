#include "mpool_shadow/placement.h"

#include "pages/pages.h"
#include "pages/steering.h"
#include "util/error.h"
#include "util/os.h"
#include "util/text.h"
#include "util/ucx_loader.h"

#include <mpool/info.h>
#include <stdio.h>

#define HINTS_MAX 4200

static const char *const keys[] = {"type", "policy", "page_size", "node", "near", "dir"};

/* They are asked by name, since a free selection would come back to this component. */
static const char *const providers[] = {"system", "memkind", "hwloc"};

/* Leaves `hints` empty if the request has no placement hint. */
static mpool_status_t find_provider(const mpool_request_t *request, char hints[HINTS_MAX])
{
    *hints = '\0';
    for (size_t i = 0; i < MPOOL_COUNT_OF(keys); i++) {
        const char *value = mpool_request_hint(request, keys[i]);
        if (value)
            mpool_text_append(hints, HINTS_MAX, "%s=%s,", keys[i], value);
    }
    size_t length = strlen(hints);
    if (length && mpool_request_options(request)->base)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "can't place a caller's range; call mpool_place first");
    mpool_status_t status = length ? MPOOL_ERR_UNAVAILABLE : MPOOL_OK;
    for (size_t i = 0; i < MPOOL_COUNT_OF(providers) && status == MPOOL_ERR_UNAVAILABLE; i++) {
        snprintf(hints + length, HINTS_MAX - length, "mpool=%s", providers[i]);
        status = mpool_explain(hints, NULL, NULL);
    }
    return status != MPOOL_ERR_UNAVAILABLE
               ? status
               : MPOOL_FAIL(status,
                            "no host component can give %.*s; `mpool_info --hints` says why",
                            (int)mpool_min(length - 1, 200), hints);
}

mpool_status_t mpool_shadow_check_placement(const mpool_request_t *request)
{
    char hints[HINTS_MAX];
    return find_provider(request, hints);
}

static mpool_segment_t range_for(const mpool_source_t *source, void *base, size_t size)
{
    return (mpool_segment_t){.struct_size = sizeof(mpool_segment_t),
                             .size = mpool_round_up(size, mpool_os_page_size()),
                             .domain = mpool_source_domain(source),
                             .base = base};
}

static mpool_status_t set_policy(void *arg, void *base, size_t size)
{
    const mpool_source_t *source = arg;
    mpool_segment_t range = range_for(source, base, size);
    return source->place(source->arg, &range, MPOOL_PLACE_POLICY_ONLY);
}

typedef struct {
    mpool_ucx_segment_t *segment;
    mpool_status_t status;
} opening_t;

static void have_ucx_allocate(void *arg)
{
    opening_t *opening = arg;
    opening->status = mpool_ucx_segment_open(opening->segment, true);
}

/* Peers can map only what UCX allocated, so that is tried first. */
static mpool_status_t open_and_place(mpool_ucx_segment_t *segment)
{
    const mpool_source_t *source = &segment->source;
    mpool_policy_t policy;
    opening_t opening = {
        segment, mpool_steering_learn(segment->memory.size, set_policy, &segment->source, &policy)};
    if (opening.status == MPOOL_OK)
        mpool_steering_call(&policy, have_ucx_allocate, &opening);
    if (opening.status != MPOOL_OK)
        return opening.status;
    mpool_segment_t range = range_for(source, segment->memory.base, segment->memory.size);
    mpool_status_t status = source->place(source->arg, &range, 0);
    if (status != MPOOL_OK)
        mpool_ucx_segment_close(segment);
    return status;
}

static mpool_status_t map_and_register(mpool_ucx_segment_t *segment)
{
    const mpool_source_t *source = &segment->source;
    if (segment->memory.base)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "this memory can't be had at a fixed address; leave address= out");
    mpool_segment_t mapped =
        range_for(source, NULL, mpool_round_up(segment->memory.size, source->granularity));
    mapped.align = mpool_max(source->granularity,
                             source->flags & MPOOL_SOURCE_ALIGNS ? MPOOL_SEGMENT_ALIGN : 0);
    mpool_status_t status = source->map(source->arg, &mapped);
    if (status != MPOOL_OK)
        return status;
    segment->mapped = mapped;
    segment->memory.base = mapped.base;
    return mpool_ucx_segment_open(segment, false);
}

mpool_status_t mpool_shadow_open_placed(const mpool_request_t *request,
                                        mpool_ucx_segment_t *segment)
{
    char hints[HINTS_MAX];
    mpool_status_t status = find_provider(request, hints);
    if (status != MPOOL_OK)
        return status;
    /* UCX would fill /dev/shm before it found out. */
    if (!*hints)
        return (status = mpool_pages_check_host_holds(segment->memory.size)) == MPOOL_OK
                   ? mpool_ucx_segment_open(segment, true)
                   : status;
    segment->source.struct_size = sizeof segment->source;
    if ((status = mpool_source_open(hints, &segment->source)) != MPOOL_OK)
        return status;
    mpool_ucx_segment_t unopened = *segment;
    if (segment->source.place && (status = open_and_place(segment)) != MPOOL_ERR_BUSY)
        return status;
    *segment = unopened;
    return map_and_register(segment);
}

void mpool_shadow_close_placement(const mpool_ucx_segment_t *segment)
{
    const mpool_source_t *source = &segment->source;
    if (segment->mapped.base)
        source->unmap(source->arg, &segment->mapped);
    if (source->close)
        source->close(source->arg);
}
