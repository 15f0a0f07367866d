#include "base/fallback.h"

#include "base/select.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"

static bool means_dram(const mpool_selection_t *first)
{
    return strcmp(first->fallback, "yes") == 0;
}

const char *mpool_fallback_name(const mpool_selection_t *first)
{
    return means_dram(first) ? "plain DRAM" : first->fallback;
}

/* The first component that would be asked for the second tier and knows its type. */
static const mpool_entry_t *provider_of(const mpool_selection_t *first)
{
    const mpool_hint_t type = {.key = "type", .text = first->fallback};
    const char *dram = first->registry->builtins->components[0]->name;
    const mpool_entry_t *found = NULL;
    MPOOL_ENTRY_EACH (entry, first->registry) {
        bool provides = means_dram(first) ? strcmp(entry->component.name, dram) == 0
                                          : mpool_entry_understands(entry, &type) != NULL;
        if (provides &&
            (!found || (found->admission != MPOOL_ALLOWED && entry->admission == MPOOL_ALLOWED)))
            found = entry;
    }
    return found;
}

/* Gives the second tier the hints that the provider marks for it, and takes them from the first. */
static mpool_status_t split_hints(mpool_selection_t *first, const mpool_entry_t *provider,
                                  mpool_selection_t **second)
{
    char text[MPOOL_VALUE_MAX + 2] = "";
    const char *name = provider->component.name;
    if (!means_dram(first))
        mpool_hint_append(&(mpool_hint_t){.key = "type", .text = first->fallback}, text,
                          sizeof text);
    if (means_dram(first) || first->named == provider)
        mpool_text_append(text, sizeof text, "%smpool=%s", text[0] ? "," : "", name);
    const char *first_type = mpool_request_hint(&first->request, "type");
    bool same_type = first_type && strcmp(first_type, first->fallback) == 0;
    mpool_hints_t *hints = &first->request.hints;
    size_t kept = 0;
    for (size_t i = 0; i < hints->count; i++) {
        const mpool_option_t *row = mpool_entry_understands(provider, &hints->items[i]);
        const char *tier = row && row->tier ? row->tier : "";
        bool describes_second = strcmp(tier, first->fallback) == 0;
        if (describes_second || strcmp(tier, MPOOL_BOTH_TIERS) == 0)
            mpool_hint_append(&hints->items[i], text, sizeof text);
        if (!describes_second || same_type)
            hints->items[kept++] = hints->items[i];
    }
    hints->count = kept;
    return mpool_selection_new(first->registry, text, NULL, second);
}

typedef struct {
    const mpool_selection_t *first;
    const mpool_entry_t *provider;
    bool second_on_host;
    mpool_request_t part; /* of the first's hints: those that one component understands */
} judge_t;

/* Whether the second tier may stand in for what this component makes of the first's hints. */
static bool allows(judge_t *judge, const mpool_entry_t *entry)
{
    const mpool_hints_t *all = &judge->first->request.hints;
    mpool_hints_t *part = &judge->part.hints;
    part->count = 0;
    for (size_t i = 0; i < all->count; i++) {
        if (mpool_entry_understands(entry, &all->items[i]))
            part->items[part->count++] = all->items[i];
    }
    mpool_request_bind(&judge->part, entry);
    unsigned traits = mpool_traits_of(judge->first->registry, entry, &judge->part);
    return (traits & MPOOL_TRAIT_MAY_FALL_BACK) &&
           (traits & MPOOL_TRAIT_HOST_MEMORY ? judge->second_on_host
                                             : entry == judge->provider && !judge->second_on_host);
}

/* The candidates that understand the hint decide; if none does, the others. NULL is no hint. */
static bool hint_allows(judge_t *judge, const mpool_hint_t *hint)
{
    bool known = false;
    bool allowed[2] = {false, false};
    MPOOL_ENTRY_EACH (entry, judge->first->registry) {
        if (hint && !mpool_entry_understands(entry, hint))
            continue;
        bool is_candidate = mpool_is_candidate(judge->first, entry);
        known |= is_candidate;
        allowed[is_candidate] |= allows(judge, entry);
    }
    return allowed[known];
}

/* Without a winner, nobody has said what was asked for, so each hint must allow the second tier. */
static mpool_status_t may_fall_back(const mpool_selection_t *first, const mpool_entry_t *provider,
                                    mpool_selection_t *second, bool *may)
{
    const mpool_request_t *request = &first->request;
    *may = !request->options.base && !request->options.context;
    judge_t *judge = mpool_metadata_alloc(sizeof *judge);
    if (!judge)
        return MPOOL_FAIL_METADATA();
    mpool_request_bind(&second->request, provider);
    judge->first = first;
    judge->provider = provider;
    judge->second_on_host =
        mpool_traits_of(first->registry, provider, &second->request) & MPOOL_TRAIT_HOST_MEMORY;
    judge->part.options.struct_size = sizeof judge->part.options;
    if (first->winner)
        *may = *may && allows(judge, first->winner);
    else if (first->named || request->hints.count == 0)
        *may = *may && hint_allows(judge, NULL);
    for (size_t i = 0; !first->winner && i < request->hints.count; i++)
        *may = *may && hint_allows(judge, &request->hints.items[i]);
    mpool_metadata_free(judge);
    return MPOOL_OK;
}

#define UNSUITED_TEXT "%s can't stand in for what the hints '%.200s' ask for"

mpool_status_t mpool_fallback_refuse(const mpool_selection_t *first)
{
    if (!means_dram(first))
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          UNSUITED_TEXT "; host memory falls back to host memory, and a "
                                        "device's to its own component's",
                          first->fallback, first->canonical);
    mpool_log(MPOOL_LOG_WARNING, UNSUITED_TEXT ", so the pool has no fallback",
              mpool_fallback_name(first), first->canonical);
    return MPOOL_OK;
}

mpool_status_t mpool_select_tiers(mpool_selection_t *first, mpool_selection_t **second)
{
    const mpool_entry_t *provider = first->fallback ? provider_of(first) : NULL;
    mpool_status_t status = provider ? split_hints(first, provider, second) : MPOOL_OK;
    if (status == MPOOL_OK)
        status = mpool_select(first);
    if (!*second || (status != MPOOL_OK && status != MPOOL_ERR_UNAVAILABLE))
        return status;
    mpool_saved_error_t why_absent = mpool_error_save();
    bool may = false;
    status = may_fall_back(first, provider, *second, &may);
    if (status == MPOOL_OK && may && (status = mpool_select(*second)) == MPOOL_ERR_UNAVAILABLE)
        mpool_set_error(status, "fallback=%s needs %s, but %s", first->fallback,
                        means_dram(first) ? "plain DRAM" : "that memory", mpool_last_error());
    if (mpool_error_conclude(why_absent, status) != MPOOL_OK || may)
        return status;
    mpool_metadata_free(*second);
    *second = NULL;
    if (first->winner)
        return mpool_fallback_refuse(first);
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "%s; %s can't stand in for that", mpool_last_error(),
                      mpool_fallback_name(first));
}
