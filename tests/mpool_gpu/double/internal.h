/* What the double's files share. One lock guards it all. */
#ifndef MPOOL_TESTS_DOUBLE_INTERNAL_H
#define MPOOL_TESTS_DOUBLE_INTERNAL_H

#include "double.h"

#include <stdlib.h>
#include <string.h>

extern cuda_double_t cuda_double;

enum {
    NEEDS_CONTEXT = 1,
    UNSAFE_IN_CAPTURE = 2,
    GIVES_BACK = 4,
    ALLOCATES = 8
};

/* Takes the lock, and checks the rules that all calls share. */
CUresult double_begin(const char *call, unsigned rules);
void double_unlock(const CUresult *unused);

#define BEGIN(rules)                                                                               \
    __attribute__((cleanup(double_unlock))) CUresult began = double_begin(__func__, rules);        \
    if (began != CUDA_SUCCESS)                                                                     \
    return began

CUresult double_violation(const char *call, const char *rule, CUresult result);

#define RULE(condition, result)                                                                    \
    if (!(condition))                                                                              \
    return double_violation(__func__, #condition, result)

/* The current context's device, or -1. */
int double_current_device(void);

/* Runs a host function or a user object's destructor, which may make no call. */
void double_call_back(CUhostFn function, void *arg);

/* What a reset of the primary context destroys. */
void double_destroy_streams(int device);
void double_destroy_allocations(int device);

/* Breaks every capture; false if there is none. */
bool double_break_captures(void);
void double_run_all_streams(void);
bool double_is_queued_on(uintptr_t address, size_t size);

/* The CPU's way to a device or host address; touching unmapped device memory crashes. */
void *double_reach(uintptr_t address);

#endif
