/* mpool's errors as MPI's: a code of the standard class, whose string is our message. */
#include "bridge.h"

#include <stdio.h>
#include <string.h>

#define MOST_CLASSES 8

/* Only MPI's end frees an error code, so each class has one, whose string is the latest message. */
static atomic_bool in_use, are_stale;
static struct {
    int error_class, code;
} codes[MOST_CLASSES];

void mpool_bridge_forget_error_codes(void)
{
    are_stale = true;
}

/* 0 if there is none to be had, as while another thread is here. */
static int code_with_text(int error_class, const char *text)
{
    if (atomic_exchange(&in_use, true))
        return 0;
    if (atomic_exchange(&are_stale, false))
        memset(codes, 0, sizeof codes);
    int at = 0;
    while (at < MOST_CLASSES - 1 && codes[at].code && codes[at].error_class != error_class)
        at++;
    codes[at].error_class = error_class;
    if (!codes[at].code && PMPI_Add_error_code(error_class, &codes[at].code) != MPI_SUCCESS)
        codes[at].code = 0;
    int code = codes[at].code;
    if (code)
        PMPI_Add_error_string(code, text);
    in_use = false;
    return code;
}

static int is_fatal(MPI_Comm comm)
{
    MPI_Errhandler handler;
    PMPI_Comm_get_errhandler(comm, &handler);
    int fatal = handler == MPI_ERRORS_ARE_FATAL;
    PMPI_Errhandler_free(&handler);
    return fatal;
}

/* From MPI 4.0 that is MPI_COMM_SELF, but a program that has set only the other handler means it.
 */
static MPI_Comm comm_for_errors(void)
{
    int version = 0;
    int subversion = 0;
    PMPI_Get_version(&version, &subversion);
    return version < 4 || (is_fatal(MPI_COMM_SELF) && !is_fatal(MPI_COMM_WORLD)) ? MPI_COMM_WORLD
                                                                                 : MPI_COMM_SELF;
}

int mpool_bridge_error_class(mpool_status_t status)
{
    if (status == MPOOL_ERR_UNAVAILABLE || status == MPOOL_ERR_NO_MEMORY)
        return MPI_ERR_NO_MEM;
    return status == MPOOL_OK           ? MPI_SUCCESS
           : status == MPOOL_ERR_SYSTEM ? MPI_ERR_OTHER
                                        : MPI_ERR_INFO_VALUE;
}

int mpool_bridge_raise(MPI_Comm comm, int error_class, const char *call)
{
    int initialized = 0;
    int finalized = 0;
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    bool has_world = initialized && !finalized;
    if (comm == MPI_COMM_NULL && has_world)
        comm = comm_for_errors();
    char text[MPI_MAX_ERROR_STRING];
    int length = snprintf(text, sizeof text - 1, "mpool: %s", mpool_last_error());
    int code = has_world || mpool_bridge_has_sessions() ? code_with_text(error_class, text) : 0;
    /* MPI cuts long strings off, and a dying job's own report is often lost. */
    if (!code || length >= (int)sizeof text - 1 || comm == MPI_COMM_NULL || is_fatal(comm))
        fprintf(stderr, "mpool: %s failed: %s\n", call, mpool_last_error());
    code = code ? code : error_class;
    if (comm != MPI_COMM_NULL)
        PMPI_Comm_call_errhandler(comm, code);
    return code;
}
