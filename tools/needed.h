/* Which shared libraries a program would load. */
#ifndef MPOOL_TOOLS_NEEDED_H
#define MPOOL_TOOLS_NEEDED_H

#include <limits.h>
#include <stdbool.h>

typedef struct {
    char name[NAME_MAX + 1];
    char path[PATH_MAX]; /* empty if the loader finds none */
} library_t;

/* The loader's list of what a program needs, to be freed; NULL for a script. */
char *list_libraries(const char *program);

/* Finds the first library in it whose name has one of the prefixes; NULL ends those. */
bool find_library(const char *listing, const char *const *prefixes, library_t *library);

#endif
