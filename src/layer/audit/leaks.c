#include "layer/audit/leaks.h"

#include "util/log.h"
#include "util/metadata.h"
#include "util/number.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <string.h>

#define MOST_GROUPS 40

typedef mpool_ledger_entry_t entry_t;

/* A copy, since naming a frame takes the loader's lock, and the ledger's must be free by then. */
typedef struct {
    mpool_hash_link_t link;
    size_t size, blocks;
    int frame_count;
    void *frames[];
} group_t;

typedef struct {
    mpool_hash_t groups;
    bool incomplete;
    const group_t *largest[MOST_GROUPS + 1];
    size_t kept;
} summary_t;

static size_t frame_bytes(int frame_count)
{
    return (size_t)frame_count * sizeof(void *);
}

static void add_to_group(const entry_t *entry, void *arg)
{
    summary_t *summary = arg;
    size_t bytes = frame_bytes(entry->frame_count);
    uint64_t key = entry->size ^ mpool_hash_bytes(entry->frames, bytes);
    for (mpool_hash_link_t *at = NULL; (at = mpool_hash_find(&summary->groups, key, at));) {
        group_t *group = (group_t *)at;
        if (group->size == entry->size && group->frame_count == entry->frame_count &&
            memcmp(group->frames, entry->frames, bytes) == 0) {
            group->blocks++;
            return;
        }
    }
    group_t *group = mpool_metadata_alloc(sizeof *group + bytes);
    if (group) {
        *group = (group_t){.size = entry->size, .blocks = 1, .frame_count = entry->frame_count};
        memcpy(group->frames, entry->frames, bytes);
    }
    if (!group || !mpool_hash_add(&summary->groups, &group->link, key)) {
        mpool_metadata_free(group);
        summary->incomplete = true;
    }
}

static bool comes_after(const group_t *a, const group_t *b)
{
    return a->size * a->blocks != b->size * b->blocks ? a->size * a->blocks < b->size * b->blocks
                                                      : a->size > b->size;
}

static void rank_group(mpool_hash_link_t *link, void *arg)
{
    summary_t *summary = arg;
    size_t at = summary->kept;
    for (; at > 0 && comes_after(summary->largest[at - 1], (group_t *)link); at--)
        summary->largest[at] = summary->largest[at - 1];
    summary->largest[at] = (group_t *)link;
    summary->kept = mpool_min(summary->kept + 1, MOST_GROUPS);
}

static void free_group(mpool_hash_link_t *link, void *unused)
{
    (void)unused;
    mpool_metadata_free(link);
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
    summary_t summary = {0};
    mpool_ledger_each(ledger, add_to_group, &summary);
    if (summary.incomplete)
        mpool_log(MPOOL_LOG_REPORT, "  there is no memory to list them");
    else
        mpool_hash_each(&summary.groups, rank_group, &summary);
    for (size_t i = 0; i < summary.kept; i++) {
        const group_t *group = summary.largest[i];
        mpool_log(MPOOL_LOG_REPORT, "  %zu x %zu bytes", group->blocks, group->size);
        print_frames(group, frames);
    }
    if (summary.kept && summary.groups.count > summary.kept)
        mpool_log(MPOOL_LOG_REPORT, "  and %zu smaller groups",
                  summary.groups.count - summary.kept);
    mpool_hash_each(&summary.groups, free_group, NULL);
    mpool_hash_clear(&summary.groups);
}
