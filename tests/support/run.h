/* Runs one test in a process of its own: through Check or, where that is missing, through fork. */
#ifndef MPOOL_TESTS_RUN_H
#define MPOOL_TESTS_RUN_H

#include "harness.h"

#define TIMEOUT_SECONDS 300
#define MESSAGE_MAX 3200

/* True if it passed. Otherwise `message` is "FILE:LINE: what went wrong". */
bool run_isolated(const TTest *test, int index, char message[MESSAGE_MAX]);

_Noreturn void end_test(const char *file, int line, const char *message);

#endif
