#include "pages/local_ranks.h"

#include "util/metadata.h"
#include "util/os.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Launchers start ranks one by one and signal nothing, so this looks again until all are there. */
#define LOOK_EVERY_US 20000
#define LONGEST_WAIT_MS 3000

typedef struct {
    mpool_local_ranks_t local;
    const char *variable;
    void (*visit)(const mpool_local_rank_t *rank, void *arg);
    void *arg;
    bool *is_found;
    long found;
    mpool_local_rank_t seen; /* the process that is being looked at */
    bool is_of_job;
} search_t;

static const char *value_of(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    return strncmp(assignment, name, length) == 0 && assignment[length] == '='
               ? assignment + length + 1
               : NULL;
}

/* Leaves `*is_same` alone if the assignment is of another variable. A long one is cut off. */
static void compare(const char *assignment, const char *name, bool *is_same)
{
    const char *theirs = value_of(assignment, name);
    const char *own = secure_getenv(name);
    if (theirs)
        *is_same = own && strncmp(theirs, own, MPOOL_LINE_START - strlen(name) - 1) == 0;
}

static bool read_variable(const char *assignment, void *arg)
{
    search_t *search = arg;
    const char *rank = value_of(assignment, search->local.rank_variable);
    search->seen.rank = rank ? strtol(rank, NULL, 10) : search->seen.rank;
    compare(assignment, search->local.job_variable, &search->is_of_job);
    if (search->variable)
        compare(assignment, search->variable, &search->seen.has_same_setting);
    return true;
}

static void note_rank(search_t *search, pid_t process)
{
    mpool_local_rank_t *seen = &search->seen;
    if (seen->rank < 0 || seen->rank >= search->local.count || search->is_found[seen->rank] ||
        sched_getaffinity(process, sizeof seen->cpus, seen->cpus) != 0)
        return;
    search->is_found[seen->rank] = true;
    search->found++;
    search->visit(seen, search->arg);
}

/* The newest first, since a script that is a rank may start the program with other settings. */
static void look(search_t *search)
{
    struct dirent **entries = NULL;
    for (int left = scandir("/proc", &entries, NULL, NULL); left-- > 0; free(entries[left])) {
        pid_t process = (pid_t)strtol(entries[left]->d_name, NULL, 10);
        char path[48];
        snprintf(path, sizeof path, "/proc/%d/environ", process);
        search->seen.rank = -1;
        search->seen.has_same_setting = !search->variable || !secure_getenv(search->variable);
        search->is_of_job = !secure_getenv(search->local.job_variable);
        if (process > 0 && mpool_os_each_line(path, '\0', read_variable, search) &&
            search->is_of_job)
            note_rank(search, process);
    }
    free(entries);
}

void mpool_local_ranks_each(mpool_local_ranks_t local, const char *variable,
                            void (*visit)(const mpool_local_rank_t *rank, void *arg), void *arg)
{
    search_t search = {local,
                       variable,
                       visit,
                       arg,
                       mpool_metadata_alloc((size_t)local.count),
                       .seen = {.rank = local.rank, .has_same_setting = true}};
    if (!search.is_found)
        return;
    note_rank(&search, 0);
    for (uint64_t end = mpool_os_milliseconds() + LONGEST_WAIT_MS;
         local.rank_variable && search.found < local.count && mpool_os_milliseconds() < end;) {
        look(&search);
        if (search.found < local.count)
            usleep(LOOK_EVERY_US);
    }
    mpool_metadata_free(search.is_found);
}
