/* What the libFuzzer targets share. scripts/fuzz builds and runs them. */
#ifndef MPOOL_TESTS_FUZZ_H
#define MPOOL_TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input with a terminator; free it. */
static inline char *text_of(const uint8_t *data, size_t size)
{
    char *text = calloc(1, size + 1);
    REQUIRE(text);
    return memcpy(text, data, size);
}

#endif
