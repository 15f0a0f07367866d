/* The calls that select or list without making a pool. */
#include "base/fallback.h"
#include "base/runtime.h"
#include "base/select.h"
#include "util/error.h"
#include "util/sized.h"

#include <mpool/heap.h>
#include <mpool/info.h>

static void report_each(mpool_selection_t *selection, const mpool_entry_t *winner,
                        mpool_verdict_fn report, void *arg)
{
    mpool_saved_error_t outcome = mpool_error_save();
    MPOOL_ENTRY_EACH (entry, selection->registry) {
        bool accepts = mpool_ask(selection, entry, winner && entry != winner) == MPOOL_OK;
        const char *reason = accepts ? "" : mpool_last_error();
        mpool_saved_error_t holds_reason = mpool_error_save();
        report(&(mpool_verdict_t){sizeof(mpool_verdict_t), entry->component.name,
                                  entry->component.description, entry->priority, accepts,
                                  entry == winner, reason},
               arg);
        mpool_error_restore(holds_reason);
    }
    mpool_error_restore(outcome);
}

mpool_status_t mpool_explain(const char *hints, mpool_verdict_fn report, void *arg)
{
    MPOOL_DEFER_CANCELLATION;
    mpool_runtime_t *runtime = NULL;
    mpool_status_t status = mpool_runtime_enter(&runtime);
    if (status != MPOOL_OK)
        return status;
    mpool_saved_error_t saved = mpool_error_save();
    mpool_selection_t *first = NULL;
    mpool_selection_t *second = NULL;
    status = mpool_selection_new(&runtime->registry, hints, NULL, &first);
    if (status == MPOOL_OK) {
        status = mpool_select_tiers(first, &second);
        const mpool_entry_t *winner = second && !first->winner ? second->winner : first->winner;
        if (report)
            report_each(first, status == MPOOL_OK ? winner : NULL, report, arg);
    }
    mpool_metadata_free(first);
    mpool_metadata_free(second);
    mpool_runtime_leave();
    return mpool_error_conclude(saved, status);
}

static void report_hints(const char *component, const mpool_option_t *table,
                         mpool_hint_info_fn report, void *arg)
{
    MPOOL_OPTION_EACH (row, table) {
        char allowed[MPOOL_ALLOWED_MAX];
        mpool_option_describe(row, allowed);
        report(&(mpool_hint_info_t){sizeof(mpool_hint_info_t), component, row->name, allowed,
                                    row->help},
               arg);
    }
}

mpool_status_t mpool_list_hints(mpool_hint_info_fn report, void *arg)
{
    if (!report)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_list_hints needs a callback");
    MPOOL_DEFER_CANCELLATION;
    mpool_runtime_t *runtime = NULL;
    mpool_status_t status = mpool_runtime_enter(&runtime);
    if (status != MPOOL_OK)
        return status;
    report_hints("base", mpool_hint_tables(&runtime->registry, 0), report, arg);
    MPOOL_ENTRY_EACH (entry, &runtime->registry)
        report_hints(entry->component.name, entry->component.hints, report, arg);
    mpool_runtime_leave();
    return MPOOL_OK;
}

mpool_status_t mpool_list_param_files(mpool_param_file_fn report, void *arg)
{
    if (!report)
        return MPOOL_FAIL(MPOOL_ERR_INVALID, "mpool_list_param_files needs a callback");
    MPOOL_DEFER_CANCELLATION;
    mpool_runtime_t *runtime = NULL;
    mpool_status_t status = mpool_runtime_enter(&runtime);
    if (status != MPOOL_OK)
        return status;
    for (const mpool_setting_t *at = runtime->registry.params.settings;
         (at = mpool_settings_find(at, MPOOL_FILE_NOTE)); at = at->next)
        report(at->value, strcmp(at->source, "read") == 0, arg);
    mpool_runtime_leave();
    return MPOOL_OK;
}

static mpool_status_t open_source(mpool_selection_t *selection, mpool_source_t *source)
{
    if (selection->fallback)
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "a source has no fallback; leave it out, or make a pool");
    mpool_source_t ours = {0};
    mpool_status_t status = mpool_select(selection);
    if (status == MPOOL_OK && (status = mpool_winner_open_source(selection, &ours)) == MPOOL_OK &&
        (status = mpool_sized_write(source, &ours, sizeof ours, "mpool_source_t")) != MPOOL_OK &&
        ours.close)
        ours.close(ours.arg);
    return status;
}

mpool_status_t mpool_source_open(const char *hints, mpool_source_t *source)
{
    MPOOL_DEFER_CANCELLATION;
    mpool_runtime_t *runtime = NULL;
    mpool_status_t status = mpool_runtime_enter(&runtime);
    if (status != MPOOL_OK)
        return status;
    mpool_saved_error_t saved = mpool_error_save();
    mpool_selection_t *selection = NULL;
    status = mpool_selection_new(&runtime->registry, hints, NULL, &selection);
    if (status == MPOOL_OK)
        status = open_source(selection, source);
    mpool_metadata_free(selection);
    mpool_runtime_leave();
    return mpool_error_conclude(saved, status);
}
