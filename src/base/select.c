#include "base/select.h"

#include "heap/heap.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"
#include "util/turn.h"

bool mpool_is_candidate(const mpool_selection_t *selection, const mpool_entry_t *entry)
{
    if (selection->named)
        return selection->named == entry;
    return entry->admission == MPOOL_ALLOWED ||
           (entry->admission == MPOOL_NOT_LISTED && selection->any_component);
}

/* Around a call of a component's function. */
static void enter_component(const mpool_entry_t *entry, mpool_turn_t *turn)
{
    MPOOL_ASSERT_UNLOCKED();
    if (entry->takes_turns)
        mpool_turn_begin(turn, (uintptr_t)entry);
    mpool_error_clear();
}

static mpool_status_t leave_component(const mpool_entry_t *entry, mpool_turn_t *turn,
                                      mpool_status_t status, const char *who)
{
    if (entry->takes_turns)
        mpool_turn_end(turn);
    return mpool_error_adopt(status, who);
}

mpool_status_t mpool_ask(mpool_selection_t *selection, const mpool_entry_t *entry,
                         bool only_listing)
{
    const mpool_component_t *component = &entry->component;
    if (selection->named && selection->named != entry)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "not asked, since the hints name %s",
                          selection->named->component.name);
    if (entry->admission == MPOOL_EXCLUDED || !mpool_is_candidate(selection, entry)) {
        const mpool_param_info_t *param = mpool_params_find(&selection->registry->params, "mpool");
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "not allowed by parameter mpool=%.80s (%s)",
                          param->value, param->source);
    }
    mpool_status_t status = mpool_request_bind(&selection->request, entry);
    if (status != MPOOL_OK || !component->query)
        return status;
    if (only_listing && (component->flags & MPOOL_COMPONENT_STARTS_DRIVER))
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE,
                          "not probed, since that starts its driver; ask for mpool=%s",
                          component->name);
    mpool_turn_t turn;
    enter_component(entry, &turn);
    return leave_component(entry, &turn, component->query(&selection->request), "its query");
}

static bool is_asked_last(const mpool_selection_t *selection, const mpool_entry_t *entry)
{
    const mpool_hints_t *hints = &selection->request.hints;
    for (size_t i = 0; i < hints->count; i++) {
        const mpool_option_t *row = mpool_option_find(entry->component.hints, hints->items[i].key);
        if (row && row->asked_last)
            return true;
    }
    return false;
}

/* MPOOL_ERR_UNAVAILABLE if all decline. */
static mpool_status_t ask_in_turn(mpool_selection_t *selection, bool the_last,
                                  char reasons[MPOOL_ERROR_MAX])
{
    MPOOL_ENTRY_EACH (entry, selection->registry) {
        if ((selection->named && selection->named != entry) ||
            is_asked_last(selection, entry) != the_last)
            continue;
        const char *name = entry->component.name;
        mpool_status_t status = mpool_ask(selection, entry, false);
        mpool_log(MPOOL_LOG_SELECTION, "hints '%.200s': %s %s%s", selection->canonical, name,
                  status == MPOOL_OK ? "accepts" : "declines: ",
                  status == MPOOL_OK ? "" : mpool_last_error());
        if (status == MPOOL_OK)
            selection->winner = entry;
        /* Neither a passing shortage nor a mistake may hand the pool to another component. */
        if (status == MPOOL_OK || status == MPOOL_ERR_NO_MEMORY || status == MPOOL_ERR_BAD_HINT)
            return status;
        mpool_text_append(reasons, MPOOL_ERROR_MAX, " [%s: %s]", name, mpool_last_error());
    }
    return MPOOL_ERR_UNAVAILABLE;
}

mpool_status_t mpool_select(mpool_selection_t *selection)
{
    char reasons[MPOOL_ERROR_MAX] = "";
    mpool_status_t status = ask_in_turn(selection, false, reasons);
    if (status == MPOOL_ERR_UNAVAILABLE)
        status = ask_in_turn(selection, true, reasons);
    return status != MPOOL_ERR_UNAVAILABLE
               ? status
               : MPOOL_FAIL(status, "no component can honour the hints '%.200s':%s",
                            selection->canonical, reasons);
}

unsigned mpool_traits_of(const mpool_registry_t *registry, const mpool_entry_t *entry,
                         const mpool_request_t *request)
{
    return entry->component.traits
               ? entry->component.traits(request)
               : registry->builtins->assumed_traits(request, entry->component.hints);
}

mpool_status_t mpool_winner_open_source(const mpool_selection_t *selection, mpool_source_t *source)
{
    const mpool_component_t *component = &selection->winner->component;
    if (!component->open_source)
        return MPOOL_FAIL(MPOOL_ERR_NOT_SUPPORTED,
                          "the %s component has no source of segments; make a pool",
                          component->name);
    mpool_source_t theirs = {.struct_size = sizeof theirs};
    mpool_error_clear();
    mpool_status_t status =
        mpool_error_adopt(component->open_source(&selection->request, &theirs), component->name);
    if (status == MPOOL_OK && (status = mpool_source_read(source, &theirs)) != MPOOL_OK &&
        theirs.close)
        theirs.close(theirs.arg);
    return status;
}

static mpool_status_t create_heap(const mpool_selection_t *selection, mpool_module_t **module)
{
    if (selection->request.options.base)
        return mpool_heap_over_range(&selection->request, module);
    mpool_source_t source = {0};
    mpool_status_t status = mpool_winner_open_source(selection, &source);
    if (status == MPOOL_OK &&
        (status = mpool_heap_create(&selection->request, &source, module)) != MPOOL_OK &&
        source.close)
        source.close(source.arg);
    return status;
}

mpool_status_t mpool_winner_create(const mpool_selection_t *selection, mpool_module_t **module)
{
    const mpool_entry_t *entry = selection->winner;
    if (!entry->component.create)
        return create_heap(selection, module);
    mpool_turn_t turn;
    enter_component(entry, &turn);
    return leave_component(entry, &turn, entry->component.create(&selection->request, module),
                           entry->component.name);
}
