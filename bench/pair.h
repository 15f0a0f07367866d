/* Runs each batch on one thread, or on two that start it together. */
#ifndef MPOOL_BENCH_PAIR_H
#define MPOOL_BENCH_PAIR_H

#include "measure.h"

#include <pthread.h>
#include <stdatomic.h>

static int thread_count;
static void (*thread_body)(int id, size_t steps);
static _Alignas(128) atomic_size_t second_threads_steps;

static void *second_thread(void *unused)
{
    pin_thread(1);
    for (;;) {
        while (second_threads_steps == 0)
            continue;
        thread_body(1, second_threads_steps);
        second_threads_steps = 0;
    }
    return unused;
}

static void start_threads(int count, void (*body)(int id, size_t steps))
{
    pthread_t thread;
    thread_count = count;
    thread_body = body;
    pin_thread(0);
    require(count == 1 || pthread_create(&thread, NULL, second_thread, NULL) == 0, "a thread");
}

static void run_all(void *unused, size_t steps)
{
    (void)unused;
    second_threads_steps = thread_count > 1 ? steps : 0;
    thread_body(0, steps);
    while (second_threads_steps)
        continue;
}

#endif
