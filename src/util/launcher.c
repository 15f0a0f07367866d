#include "util/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RUN_VARIABLE "MPOOL_RUN_PID"

/* -1 unless it is a number. */
static long number_in(const char *variable)
{
    const char *text = secure_getenv(variable);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : -1;
    return number >= 0 && number <= INT32_MAX && end != text && !*end ? number : -1;
}

long mpool_launcher_rank(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    long rank = -1;
    for (size_t i = 0; i < MPOOL_COUNT_OF(variables) && rank < 0; i++)
        rank = number_in(variables[i]);
    return rank;
}

/* Slurm lists each node's tasks, with repeats: "2(x3),1". */
static long slurm_count(const char *variable)
{
    long node = number_in("SLURM_NODEID");
    for (char *at = secure_getenv(variable); at && *at && node >= 0; at += strspn(at, "),")) {
        long count = strtol(at, &at, 10);
        node -= strncmp(at, "(x", 2) == 0 ? strtol(at + 2, &at, 10) : 1;
        if (count <= 0 || node < 0)
            return count;
    }
    return -1;
}

/* Slurm comes last, since the others' ranks inherit the variables of the step that runs them. */
mpool_local_ranks_t mpool_launcher_local_ranks(void)
{
    static const struct {
        const char *rank, *count, *job;
        long (*read_count)(const char *variable);
    } launchers[] = {
        {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE", number_in},
        {"MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MPI_LOCALNRANKS", number_in},
        {"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_APID", number_in},
        {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_SRUN_COMM_PORT", slurm_count}};
    for (size_t i = 0; i < MPOOL_COUNT_OF(launchers); i++) {
        long rank = number_in(launchers[i].rank);
        long count = launchers[i].read_count(launchers[i].count);
        if (rank >= 0 && rank < count)
            return (mpool_local_ranks_t){rank, count, launchers[i].rank, launchers[i].job};
    }
    return (mpool_local_ranks_t){.count = 1};
}

bool mpool_launcher_ran_this(void)
{
    return number_in(RUN_VARIABLE) == getpid();
}

bool mpool_launcher_ran_ancestor(void)
{
    return number_in(RUN_VARIABLE) >= 0;
}
