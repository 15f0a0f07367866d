#include "needed.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

static bool find_in_path(const char *program, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s", program);
    if (strchr(program, '/'))
        return true;
    for (const char *folder = getenv("PATH"); folder;) {
        int length = (int)strcspn(folder, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folder : ".", program);
        if (access(path, X_OK) == 0)
            return true;
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

/* The dynamic loader lists what a program needs, through its libraries too. */
static FILE *start_listing(const char *path, pid_t *child)
{
    Dl_info loader;
    int ends[2];
    if (!dladdr((void *)getauxval(AT_BASE), &loader) || pipe2(ends, O_CLOEXEC) != 0)
        return NULL;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    char *arguments[] = {(char *)loader.dli_fname, "--list", (char *)path, NULL};
    int error = posix_spawn(child, loader.dli_fname, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error)
        close(ends[0]);
    return error ? NULL : fdopen(ends[0], "r");
}

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && strncmp(text, *prefixes, strlen(*prefixes)) != 0)
        prefixes++;
    return *prefixes != NULL;
}

/* A line is "NAME => PATH (ADDRESS)". */
static void read_line(char *line, library_t *library)
{
    char *arrow = strstr(line, " => ");
    char *address = strrchr(line, '(');
    snprintf(library->name, sizeof library->name, "%.*s", (int)strcspn(line, " "), line);
    if (address && address > line)
        address[-1] = '\0';
    if (!arrow || !realpath(arrow + strlen(" => "), library->path))
        library->path[0] = '\0';
}

char *list_libraries(const char *program)
{
    char path[PATH_MAX];
    pid_t child = 0;
    FILE *output = find_in_path(program, path) ? start_listing(path, &child) : NULL;
    if (!output)
        return NULL;
    char *listing = NULL;
    size_t capacity = 0;
    if (getdelim(&listing, &capacity, '\0', output) < 0) {
        free(listing);
        listing = NULL;
    }
    fclose(output);
    waitpid(child, NULL, 0);
    return listing;
}

bool find_library(const char *listing, const char *const *prefixes, library_t *library)
{
    for (const char *at = listing; at && *at; at = strchrnul(at, '\n')) {
        at += strspn(at, "\n\t ");
        if (starts_with_any(at, prefixes)) {
            char line[PATH_MAX];
            snprintf(line, sizeof line, "%.*s", (int)strcspn(at, "\n"), at);
            read_line(line, library);
            return true;
        }
    }
    return false;
}
