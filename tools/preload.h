/* Which of mpool's libraries a program gets. */
#ifndef MPOOL_TOOLS_PRELOAD_H
#define MPOOL_TOOLS_PRELOAD_H

#include <stdbool.h>

typedef struct {
    const char *bridge; /* "mpi", "shmem", or NULL to go by the program's libraries */
    bool mpi;           /* which covers OpenSHMEM */
    bool process;       /* malloc, or static data */
    bool summary;
} preload_plan_t;

/* Sets the variables that parameter files give with -x; false, after a message, if it can't. */
bool export_variables(void);

/* Sets LD_PRELOAD; false, after a message, if the program can't be served. */
bool preload_bridges(const char *program, preload_plan_t plan);

#endif
