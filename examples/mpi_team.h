/* A team of all MPI ranks, which keeps UCX moving while it waits. */
#ifndef MPI_TEAM_H
#define MPI_TEAM_H

#include "ucx_peers.h"

#include <mpi.h>

static mpool_status_t progress_until(MPI_Request *request)
{
    for (int done = 0; !done; MPI_Test(request, &done, MPI_STATUS_IGNORE))
        peers_progress();
    return MPOOL_OK;
}

static mpool_status_t mpi_barrier(void *unused)
{
    (void)unused;
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    return progress_until(&request);
}

static mpool_status_t mpi_allgather(void *unused, const void *mine, void *all, size_t size)
{
    (void)unused;
    MPI_Request request;
    MPI_Iallgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD, &request);
    return progress_until(&request);
}

static mpool_team_t mpi_team(void)
{
    mpool_team_t team = {
        .struct_size = sizeof team, .barrier = mpi_barrier, .allgather = mpi_allgather};
    MPI_Comm_rank(MPI_COMM_WORLD, &team.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team.size);
    peers_open(&team);
    return team;
}

#endif
