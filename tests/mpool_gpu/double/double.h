/*
 * A test double of libcuda.so.1, for machines without a GPU. It is strict where cuda.h has a rule:
 * device addresses fault on the host, queued work runs only when something waits for it, memory
 * is finite, and a missing context or a call that would break a capture is an error.
 */
#ifndef MPOOL_TESTS_DOUBLE_H
#define MPOOL_TESTS_DOUBLE_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

/* The tests reach this through dlsym, and set its first part before cuInit. */
typedef struct {
    size_t memory; /* of each device */
    int devices;
    bool without_vmm;
    bool misaligns; /* cuMemAlloc gives only the 256 bytes of alignment that it promises */
    long fail_in; /* the call that brings this to 0 fails; calls that only give back don't count */
    CUresult failure;

    long calls, allocation_calls, waits, ipc_opens;
    long violations; /* of a rule; the call fails too */
    long objects; /* allocations, mappings, reservations, streams, events and context references */
    size_t used;
} cuda_double_t;

/* Where the CPU can reach device memory. */
#define DOUBLE_WINDOW ((uintptr_t)64 << 30)
#define DOUBLE_VIEW(address) ((unsigned char *)(address) + DOUBLE_WINDOW)

#endif
