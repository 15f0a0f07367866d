/* For programs that run under a launcher, where Check has no place. */
#ifndef MPOOL_TESTS_REQUIRE_H
#define MPOOL_TESTS_REQUIRE_H

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

#endif
