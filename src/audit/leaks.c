#include "audit/leaks.h"

#include "util/log.h"
#include "util/number.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#define MOST_GROUPS 40

typedef mpool_ledger_entry_t entry_t;

/* A copy, since naming a frame takes the loader's lock, and the ledger's must be free by then. */
typedef struct {
    size_t size, blocks;
    int frame_count;
    void *frames[MPOOL_LEDGER_MOST_FRAMES + MPOOL_LEDGER_OWN_FRAMES];
} group_t;

typedef struct {
    group_t largest[MOST_GROUPS + 1];
    size_t kept, groups;
} summary_t;

static int compare_entries(const void *a, const void *b)
{
    const entry_t *first = *(const entry_t *const *)a;
    const entry_t *second = *(const entry_t *const *)b;
    if (first->size != second->size)
        return first->size < second->size ? -1 : 1;
    if (first->frame_count != second->frame_count)
        return first->frame_count - second->frame_count;
    return memcmp(first->frames, second->frames, (size_t)first->frame_count * sizeof(void *));
}

static void add_group(summary_t *summary, const entry_t *entry, size_t blocks)
{
    size_t at = summary->kept;
    for (group_t *all = summary->largest;
         at > 0 && all[at - 1].size * all[at - 1].blocks < entry->size * blocks; at--)
        all[at] = all[at - 1];
    summary->largest[at] = (group_t){entry->size, blocks, entry->frame_count, {0}};
    memcpy(summary->largest[at].frames, entry->frames, (size_t)entry->frame_count * sizeof(void *));
    summary->kept = mpool_min(++summary->groups, MOST_GROUPS);
}

static void summarise(const entry_t **entries, size_t count, void *summary)
{
    qsort(entries, count, sizeof(const entry_t *), compare_entries);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_entries(&entries[first], &entries[end]) == 0)
            end++;
        add_group(summary, entries[first], end - first);
    }
}

static bool is_on_the_way_in(const char *file)
{
    const char *name = strrchr(file, '/') ? strrchr(file, '/') + 1 : file;
    return strstr(name, "libmpool") == name || strstr(name, "libasan") == name ||
           strstr(name, "libtsan") == name;
}

/* FILE+OFFSET is what addr2line takes. A return address is one past its call. */
static void print_frames(const group_t *group, int most)
{
    for (int at = 0, shown = 0; at < group->frame_count && shown < most; at++) {
        Dl_info place = {0};
        struct link_map *object = NULL;
        char *call = (char *)group->frames[at] - 1;
        bool known = dladdr1(call, &place, (void **)&object, RTLD_DL_LINKMAP) && place.dli_fname;
        if (known && shown == 0 && is_on_the_way_in(place.dli_fname))
            continue;
        mpool_log(MPOOL_LOG_REPORT, "    #%d %.500s+%#" PRIxPTR " %.200s", shown++,
                  known ? place.dli_fname : "?", (uintptr_t)call - (known ? object->l_addr : 0),
                  place.dli_sname ? place.dli_sname : "");
    }
}

void mpool_leaks_print(mpool_ledger_t *ledger, const char *component, const char *hints, int frames)
{
    uint64_t blocks = ledger->blocks;
    mpool_log(MPOOL_LOG_REPORT, "%s pool '%.200s' leaked %" PRIu64 " blocks, %s", component, hints,
              blocks, mpool_format_size(ledger->bytes).text);
    summary_t *summary = blocks ? calloc(1, sizeof *summary) : NULL;
    if (blocks && (!summary || !mpool_ledger_list(ledger, summarise, summary)))
        mpool_log(MPOOL_LOG_REPORT, "  there is no memory to list them");
    for (size_t i = 0; summary && i < summary->kept; i++) {
        const group_t *group = &summary->largest[i];
        mpool_log(MPOOL_LOG_REPORT, "  %zu x %zu bytes", group->blocks, group->size);
        print_frames(group, frames);
    }
    if (summary && summary->groups > summary->kept)
        mpool_log(MPOOL_LOG_REPORT, "  and %zu smaller groups", summary->groups - summary->kept);
    free(summary);
}
