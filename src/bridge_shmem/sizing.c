#include "sizing.h"

#include <mpool/heap.h>
#include <mpool/info.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REASON_MAX 256

static bool sizing;
static int64_t size_asked;

static mpool_status_t query(const mpool_request_t *request)
{
    size_asked = mpool_request_number(request, "size", 0);
    if (!sizing && !mpool_request_options(request)->base)
        return MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "serves only shmem_malloc");
    return MPOOL_OK;
}

static const mpool_option_t hints[] = {
    {MPOOL_OPTION("type", MPOOL_TYPE_CHOICE, "The type of memory"), .choices = "dram"},
    {MPOOL_OPTION("size", MPOOL_TYPE_SIZE, "The size of the symmetric heap"), .min = 1,
     .max = INT64_MAX},
    {0},
};

static const mpool_component_t component = {
    MPOOL_COMPONENT("shmem", "OpenSHMEM's symmetric heap", -100),
    .flags = MPOOL_COMPONENT_TAKES_RANGE, .hints = hints, .query = query,
    .create = mpool_heap_over_range};

static void note_refusal(const mpool_verdict_t *verdict, void *reason)
{
    if (strcmp(verdict->component, component.name) == 0 && !verdict->accepts)
        snprintf(reason, REASON_MAX, "%s", verdict->reason);
}

/* With fallback=yes, selection succeeds although this component declined. */
static mpool_status_t ask(const char *prefix, const char *text)
{
    char all[4200];
    snprintf(all, sizeof all, MPOOL_SHMEM_HINTS ",%s%s", prefix, text);
    char reason[REASON_MAX] = "";
    sizing = true;
    mpool_status_t status = mpool_explain(all, note_refusal, reason);
    sizing = false;
    return status == MPOOL_OK && *reason ? MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "shmem %s", reason)
                                         : status;
}

static void note_winner(const mpool_verdict_t *verdict, void *name)
{
    if (verdict->selected)
        *(const char **)name = verdict->component;
}

/* OpenSHMEM has registered its heap before we get any of it, so only plain DRAM can be promised. */
static mpool_status_t check_placement(void)
{
    mpool_param_info_t defaults = {.struct_size = sizeof defaults};
    mpool_param_get("mpool_base_default_hints", &defaults);
    const char *winner = "";
    mpool_status_t status = mpool_explain(NULL, note_winner, &winner);
    if (status == MPOOL_OK && strcmp(winner, "system") != 0)
        status = MPOOL_FAIL(MPOOL_ERR_UNAVAILABLE, "they choose the component %s", winner);
    if (status == MPOOL_OK)
        status = ask("", defaults.value);
    if (status != MPOOL_OK)
        mpool_set_error(status,
                        "OpenSHMEM places its own heap, so give only size= and type=dram; the "
                        "hints and parameters can't be honoured: %s",
                        mpool_last_error());
    return status;
}

mpool_status_t mpool_shmem_heap_size(size_t *size)
{
    static const char *const variables[] = {MPOOL_SHMEM_SIZE_VARIABLE, "SMA_SYMMETRIC_SIZE",
                                            "SHMEM_SYMMETRIC_HEAP_SIZE"};
    mpool_status_t status = mpool_component_register(&component);
    if (status == MPOOL_OK)
        status = check_placement();
    for (size_t i = 0;
         status == MPOOL_OK && !size_asked && i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        if (value && *value && (status = ask("size=", value)) != MPOOL_OK)
            mpool_set_error(status, "%s: %s", variables[i], mpool_last_error());
    }
    *size = size_asked ? ((size_t)size_asked + 15) / 16 * 16 : (size_t)256 << 20;
    return status;
}
