/*
 * With a local policy, who shares a node depends on where the launcher bound each rank. The other
 * ranks are found in /proc by their environment, so they need not cooperate, or even use mpool.
 */
#include "pages/fair_share.h"

#include "pages/machine.h"
#include "util/launcher.h"
#include "util/metadata.h"
#include "util/os.h"
#include "util/wait.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A rank's weight is the part of its CPUs that are in this thread's domain. */
#define WHOLE 1024U
#define MOST_CPUS 8192

/* Launchers start ranks one by one and signal nothing, so this looks again until all are there. */
#define LOOK_EVERY_US 20000
#define LONGEST_WAIT_MS 3000

typedef struct {
    const mpool_source_t *source;
    mpool_local_ranks_t local;
    unsigned domain;
    uint16_t *weights; /* for each rank, plus one; 0 until it is found */
    long found;
    /* Of the process that is being looked at. */
    long rank;
    bool is_of_job;
} search_t;

static const char *value_of(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    return strncmp(assignment, name, length) == 0 && assignment[length] == '='
               ? assignment + length + 1
               : NULL;
}

static bool read_variable(const char *assignment, void *arg)
{
    search_t *search = arg;
    const char *rank = value_of(assignment, search->local.rank_variable);
    const char *job = value_of(assignment, search->local.job_variable);
    const char *own_job = secure_getenv(search->local.job_variable);
    search->rank = rank ? strtol(rank, NULL, 10) : search->rank;
    search->is_of_job |=
        !own_job || (job && strncmp(job, own_job, strlen(job)) == 0 &&
                     (strlen(assignment) == MPOOL_LINE_START || !own_job[strlen(job)]));
    return true;
}

static void note_rank(search_t *search, long rank, pid_t process)
{
    cpu_set_t cpus[MOST_CPUS / CPU_SETSIZE];
    if (rank < 0 || rank >= search->local.count || search->weights[rank] ||
        sched_getaffinity(process, sizeof cpus, cpus) != 0)
        return;
    unsigned here = 0;
    for (size_t cpu = 0; cpu < search->source->cpu_count; cpu++)
        here += CPU_ISSET_S(cpu, sizeof cpus, cpus) &&
                search->source->cpu_domains[cpu] == search->domain;
    search->weights[rank] = (uint16_t)(1 + WHOLE * here / (unsigned)CPU_COUNT_S(sizeof cpus, cpus));
    search->found++;
}

static void look_for_ranks(search_t *search)
{
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        char path[48];
        snprintf(path, sizeof path, "/proc/%d/environ", process);
        search->rank = -1;
        search->is_of_job = false;
        if (process > 0 && mpool_os_each_line(path, '\0', read_variable, search) &&
            search->is_of_job)
            note_rank(search, search->rank, process);
    }
    if (processes)
        closedir(processes);
}

/* A rank that isn't found in time is taken to share this domain. */
static uint64_t weight_of_sharers(const mpool_source_t *source, mpool_local_ranks_t local)
{
    search_t search = {source, local, mpool_source_domain(source),
                       .weights = mpool_metadata_alloc((size_t)local.count * sizeof(uint16_t))};
    if (!search.weights)
        return WHOLE * (uint64_t)local.count;
    note_rank(&search, local.rank, 0);
    for (uint64_t end = mpool_os_milliseconds() + LONGEST_WAIT_MS;
         search.found < local.count && mpool_os_milliseconds() < end;) {
        look_for_ranks(&search);
        if (search.found < local.count)
            usleep(LOOK_EVERY_US);
    }
    uint64_t weight = 0;
    for (long rank = 0; rank < local.count; rank++)
        weight += search.weights[rank] ? search.weights[rank] - 1U : WHOLE;
    mpool_metadata_free(search.weights);
    return mpool_max(weight, 1);
}

static uint64_t capacity_of(const mpool_set_t *nodes, mpool_pages_t pages)
{
    return mpool_pages_are_reserved(pages)
               ? mpool_pages_count(pages, nodes, "nr_hugepages") * mpool_pages_size(pages)
               : mpool_numa_capacity(nodes);
}

/* All the nodes of the same type as these. */
static mpool_set_t their_like(const mpool_set_t *nodes)
{
    mpool_set_t allowed = mpool_numa_allowed_nodes();
    mpool_set_t types[] = {mpool_machine_hbw_nodes(), mpool_machine_kmem_nodes(),
                           mpool_numa_cpu_nodes()};
    for (size_t i = 0; i < MPOOL_COUNT_OF(types); i++) {
        if (mpool_set_includes(&types[i], nodes))
            return mpool_set_and(types[i], &allowed);
    }
    return allowed;
}

void mpool_fair_share_set(const mpool_request_t *request, mpool_pages_t pages,
                          const mpool_policy_t *policy, mpool_source_t *source)
{
    if (!mpool_request_hint(request, "share"))
        return;
    mpool_local_ranks_t local = mpool_launcher_local_ranks();
    mpool_set_t nodes = policy->mode == MPOL_DEFAULT ? mpool_numa_allowed_nodes() : policy->nodes;
    mpool_set_t alike = their_like(&nodes);
    mpool_set_t domains = mpool_numa_cpu_nodes();
    source->rank_capacity = capacity_of(&nodes, pages) / (uint64_t)local.count;
    if (!source->cpu_domains || mpool_set_includes(&nodes, &alike))
        return;
    source->rank_capacity = capacity_of(&nodes, pages) * WHOLE / weight_of_sharers(source, local);
    /* With fewer such nodes than domains, other domains' ranks use this one's too. */
    if (mpool_set_count(&alike) < mpool_set_count(&domains))
        source->rank_capacity =
            mpool_min(source->rank_capacity, capacity_of(&alike, pages) / (uint64_t)local.count);
}
