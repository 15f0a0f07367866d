/*
 * The component `sealed`: its memory is PROT_NONE, so any touch by the heap is a crash. A second
 * mapping of the same pages lets the tests, and its copy and zero, reach the contents.
 */
#ifndef MPOOL_TESTS_SEALED_H
#define MPOOL_TESTS_SEALED_H

#include <mpool/component.h>

extern const mpool_component_t sealed_component;

void *sealed_view(const void *address);

/* While set, copy and zero fail. */
extern bool sealed_engine_is_broken;

#endif
