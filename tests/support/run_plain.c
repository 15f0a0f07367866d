#include "run.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *shared_message;

bool run_isolated(const TTest *test, int index, char message[MESSAGE_MAX])
{
    shared_message =
        mmap(NULL, MESSAGE_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) {
        alarm(TIMEOUT_SECONDS);
        test->fn(index);
        exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (*shared_message)
        snprintf(message, MESSAGE_MAX, "%s", shared_message);
    else
        snprintf(message, MESSAGE_MAX, "%s: ended with wait status %#x", test->name, status);
    bool passed = status == 0 && !*shared_message;
    munmap(shared_message, MESSAGE_MAX);
    return passed;
}

void end_test(const char *file, int line, const char *message)
{
    snprintf(shared_message, MESSAGE_MAX, "%s:%d: %s", file, line, message);
    _exit(1);
}
