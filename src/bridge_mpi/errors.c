/* mpool's errors as MPI's: a code of the standard class, whose string is our message. */
#include "bridge.h"

#include <stdio.h>
#include <string.h>

#define MOST_CLASSES 8

/* MPI never frees an error code, so each class has one, and its string is the latest message. */
static atomic_bool in_use;
static struct {
    int error_class, code;
} codes[MOST_CLASSES];

/* 0 if there is none to be had, as while another thread is here. */
static int code_with_text(int error_class, const char *text)
{
    if (atomic_exchange(&in_use, true))
        return 0;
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

int mpool_bridge_raise(MPI_Comm comm, int error_class, const char *call)
{
    int initialized = 0;
    int finalized = 0;
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    int running = initialized && !finalized;
    char text[MPI_MAX_ERROR_STRING];
    int length = snprintf(text, sizeof text - 1, "mpool: %s", mpool_last_error());
    int code = running ? code_with_text(error_class, text) : 0;
    /* MPI cuts long strings off, and a dying job's own report is often lost. */
    if (!code || length >= (int)sizeof text - 1 || is_fatal(comm))
        fprintf(stderr, "mpool: %s failed: %s\n", call, mpool_last_error());
    code = code ? code : error_class;
    if (running)
        PMPI_Comm_call_errhandler(comm, code);
    return code;
}
