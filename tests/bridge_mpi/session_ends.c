/* Sessions that end while MPI goes on, and the last one that ends inside MPI_Finalize. */
#include "../support/require.h"

#include <mpi.h>
#include <mpool/mpool.h>

#ifdef MPI_SESSION_NULL
#define MIB (1 << 20)

static MPI_Session start_session(void)
{
    MPI_Session session;
    REQUIRE(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session) == MPI_SUCCESS);
    return session;
}

static int code_of_a_failure(void)
{
    void *block = NULL;
    return MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &block);
}

/* MPICH stops the job past 2048 codes. */
static void fail_in_short_sessions(void)
{
    int first = code_of_a_failure();
    for (int i = 0; i < 3; i++) {
        MPI_Session session = start_session();
        REQUIRE(code_of_a_failure() == first);
        MPI_Session_finalize(&session);
    }
}

static int end_session(MPI_Comm comm, int key, void *session, void *unused)
{
    (void)comm, (void)key, (void)unused;
    MPI_Session ending = *(MPI_Session *)session;
    *(MPI_Session *)session = MPI_SESSION_NULL;
    return ending == MPI_SESSION_NULL ? MPI_SUCCESS : MPI_Session_finalize(&ending);
}

/* MPI unmaps the window that is left, so its addresses must be free for other pools. */
static void end_inside_finalize(MPI_Session session)
{
    int key = 0;
    char *base = NULL;
    MPI_Win window;
    MPI_Init(NULL, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, end_session, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &session);
    MPI_Win_allocate_shared(MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    REQUIRE(mpool_find(base + MIB / 2));
    MPI_Finalize();
    /* MPICH leaves the callback until its last session ends. */
    end_session(MPI_COMM_NULL, key, &session, NULL);
    REQUIRE(!mpool_find(base + MIB / 2));
}

int main(void)
{
    MPI_Session session = start_session();
    fail_in_short_sessions();
    end_inside_finalize(session);
    puts("all as expected");
    return 0;
}
#else
int main(void)
{
    puts("this MPI has no sessions");
    return 0;
}
#endif
