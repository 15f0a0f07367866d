/*
 * A test double of libcuda.so.1, for machines without a GPU. It is strict where cuda.h has a rule:
 * device addresses fault on the host, queued work runs only when something waits for it, memory
 * is finite, and a missing context or a call that would break a capture is an error.
 * Each rule names the entry of cuda.h, or the section of the CUDA C++ Programming Guide, that
 * states it.
 */
#ifndef MPOOL_TESTS_DOUBLE_H
#define MPOOL_TESTS_DOUBLE_H

#include "../../../src/mpool_gpu/cuda_12.h"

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
    CUresult fault;   /* of a kernel; it sticks */
    bool never_waits; /* in cuMemSetAccess and cuMemUnmap, which only may */
    /* Runs as each call begins, without the double's lock. */
    void (*before_call)(const char *name);

    long calls, allocation_calls, waits, ipc_opens;
    long violations; /* of a rule; the call fails too */
    long objects; /* allocations, mappings, reservations, streams, events and context references */
    size_t used, peak_used;
    long prefetches;
    CUdevice prefetched_to, preferred;
} cuda_double_t;

/* Where the CPU can reach device memory. */
#define DOUBLE_WINDOW ((uintptr_t)64 << 30)
#define DOUBLE_VIEW(address) ((unsigned char *)(address) + DOUBLE_WINDOW)

#endif
