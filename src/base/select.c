#include "base/select.h"

#include "base/params.h"
#include "base/runtime.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"

#include <mpool/info.h>
#include <stdlib.h>
#include <string.h>

static mpool_status_t ask(mpool_request_t *request, const mpool_entry_t *entry)
{
    if (request->named && request->named != entry)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "not asked, since the hints name %s",
                          request->named->component.name);
    if (entry->admission == MPOOL_EXCLUDED ||
        (entry->admission == MPOOL_NOT_LISTED && !request->named && !request->any_component)) {
        mpool_param_info_t param = mpool_param("mpool");
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "not allowed by parameter mpool=%.80s (%s)",
                          param.value, param.source);
    }
    mpool_status_t status = mpool_request_bind(request, entry);
    if (status != MPOOL_OK || !entry->component.query)
        return status;
    mpool_error_clear();
    return mpool_error_adopt(entry->component.query(request), "its query");
}

mpool_status_t mpool_select(mpool_request_t *request, const mpool_entry_t **winner)
{
    char reasons[MPOOL_ERROR_MAX] = "";
    for (const mpool_entry_t *entry = mpool_registry_first(); entry; entry = entry->next) {
        if (request->named && request->named != entry)
            continue;
        const char *name = entry->component.name;
        mpool_status_t status = ask(request, entry);
        mpool_log(MPOOL_LOG_SELECTION, "hints '%.200s': %s %s%s", request->canonical, name,
                  status == MPOOL_OK ? "accepts" : "declines: ",
                  status == MPOOL_OK ? "" : mpool_last_error());
        if (status == MPOOL_OK) {
            *winner = entry;
            return MPOOL_OK;
        }
        /* Neither a passing shortage nor a mistake may hand the pool to another component. */
        if (status == MPOOL_ERR_NO_MEMORY || status == MPOOL_ERR_BAD_HINT)
            return status;
        mpool_text_append(reasons, sizeof reasons, " [%s: %s]", name, mpool_last_error());
    }
    return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "no component can honour the hints '%.200s':%s",
                      request->canonical, reasons);
}

static bool concerns(const mpool_request_t *request, const char *key)
{
    return mpool_request_hint(request, key) ||
           (request->named && mpool_option_find(&request->named->hints, key));
}

/* A device's types are spelt "vendor:kind"; without one, its component gives device memory. */
bool mpool_may_fall_back(const mpool_request_t *request)
{
    const char *type = mpool_request_hint(request, "type");
    const char *device_kind = type ? strchr(type, ':') : NULL;
    bool for_device = concerns(request, "device") || concerns(request, "shareable");
    bool only_listens = concerns(request, "monitor") || concerns(request, "mallopt");
    return request->may_fall_back && !request->options.base && !request->options.context &&
           !only_listens && (device_kind ? strcmp(device_kind, ":host") == 0 : !for_device);
}

mpool_status_t mpool_select_dram(const mpool_request_t *tuning, mpool_request_t **dram,
                                 const mpool_entry_t **winner)
{
    mpool_status_t status = mpool_request_new_dram(tuning, dram);
    if (status == MPOOL_OK && (status = mpool_select(*dram, winner)) == MPOOL_ERR_UNAVAILABLE)
        return MPOOL_FAIL(status, "fallback=yes needs plain DRAM, but %s", mpool_last_error());
    return status;
}

/* Selects as the making of a pool would. */
static mpool_status_t select_with_fallback(mpool_request_t *request, const mpool_entry_t **winner)
{
    mpool_status_t status = mpool_select(request, winner);
    if ((status != MPOOL_OK && status != MPOOL_ERR_UNAVAILABLE) || !mpool_may_fall_back(request))
        return status;
    const mpool_entry_t *first_choice = *winner;
    mpool_request_t *dram = NULL;
    status = mpool_select_dram(request, &dram, winner);
    free(dram);
    if (first_choice)
        *winner = status == MPOOL_OK ? first_choice : NULL;
    return status;
}

static void report_each(mpool_request_t *request, const mpool_entry_t *winner,
                        mpool_verdict_fn report, void *arg)
{
    mpool_saved_error_t outcome;
    mpool_error_save(&outcome);
    for (const mpool_entry_t *entry = mpool_registry_first(); entry; entry = entry->next) {
        request->only_listing = winner && entry != winner;
        bool accepts = ask(request, entry) == MPOOL_OK;
        mpool_saved_error_t reason;
        mpool_error_save(&reason);
        report(&(mpool_verdict_t){sizeof(mpool_verdict_t), entry->component.name,
                                  entry->component.description, entry->priority, accepts,
                                  entry == winner, accepts ? "" : reason.message},
               arg);
    }
    mpool_error_restore(&outcome);
}

mpool_status_t mpool_explain(const char *hints, mpool_verdict_fn report, void *arg)
{
    mpool_status_t status = mpool_runtime_enter();
    if (status != MPOOL_OK)
        return status;
    mpool_saved_error_t saved;
    mpool_error_save(&saved);
    mpool_request_t *request = NULL;
    status = mpool_request_new(hints, NULL, &request);
    if (status == MPOOL_OK) {
        const mpool_entry_t *winner = NULL;
        status = select_with_fallback(request, &winner);
        if (report)
            report_each(request, winner, report, arg);
    }
    if (status == MPOOL_OK)
        mpool_error_restore(&saved);
    free(request);
    mpool_runtime_unlock();
    return status;
}
