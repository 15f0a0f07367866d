/* Checks on a program behind a script or an interpreter, which mpool_run can't look at. */
#ifndef MPOOL_BRIDGE_MPI_PROGRAM_H
#define MPOOL_BRIDGE_MPI_PROGRAM_H

#include <stdbool.h>

/* False, after a message, if it uses the other family of MPI, whose handles differ. */
bool mpool_bridge_suits_program(void);

#endif
