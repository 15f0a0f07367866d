#include "ranks.h"

#include "../cli.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* -1 for a name such as run.0.svg or run.0.pid7. */
static long rank_of(const char *path, const char *file)
{
    const char *digits = path + strlen(file) + 1;
    return digits[strspn(digits, "0123456789")] ? -1 : strtol(digits, NULL, 10);
}

static int compare_numbers(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

static char *pattern_for(const char *file)
{
    static const char suffix[] = ".[0-9]*";
    char *pattern = cli_need(malloc(2 * strlen(file) + sizeof suffix));
    char *end = pattern;
    for (; *file; *end++ = *file++) {
        if (strchr("*?[\\", *file))
            *end++ = '\\';
    }
    memcpy(end, suffix, sizeof suffix);
    return pattern;
}

static ranks_t find_numbered(const char *file)
{
    glob_t found = {0};
    char *pattern = pattern_for(file);
    glob(pattern, GLOB_NOSORT, NULL, &found);
    ranks_t ranks = {cli_need(calloc(found.gl_pathc + 1, sizeof *ranks.paths)), 0};
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (rank_of(found.gl_pathv[i], file) >= 0)
            ranks.paths[ranks.count++] = cli_need(strdup(found.gl_pathv[i]));
    }
    qsort(ranks.paths, ranks.count, sizeof *ranks.paths, compare_numbers);
    globfree(&found);
    free(pattern);
    return ranks;
}

ranks_t ranks_find(const char *file)
{
    ranks_t ranks = find_numbered(file);
    if (ranks.count && access(file, F_OK) != 0) {
        size_t rank = 0;
        while (rank < ranks.count && rank_of(ranks.paths[rank], file) == (long)rank)
            rank++;
        if (rank < ranks.count)
            cli_fail(0, "warning: %s.%zu is missing; a rank that makes no pool writes no trace",
                     file, rank);
        return ranks;
    }
    if (ranks.count)
        cli_fail(0, "warning: reading %s alone; to read a launched job's, name %s and the others",
                 file, ranks.paths[0]);
    while (ranks.count)
        free(ranks.paths[--ranks.count]);
    ranks.paths[ranks.count++] = cli_need(strdup(file));
    return ranks;
}

void ranks_free(ranks_t ranks)
{
    while (ranks.count)
        free(ranks.paths[--ranks.count]);
    free(ranks.paths);
}
