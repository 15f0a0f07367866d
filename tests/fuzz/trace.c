/* Any file is reported and plotted, or refused; the two agree, and the plot is whole. */
#include "../../tools/trace/commands.h"
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

static int run(int (*command)(reader_t *, uint64_t, FILE *), const char *path, const char *ending)
{
    reader_t *reader = reader_open(path);
    if (!reader)
        return EXIT_FAILURE;
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    int status = command(reader, 1, out);
    fclose(out);
    REQUIRE(status != EXIT_SUCCESS || strcmp(text + length - strlen(ending), ending) == 0);
    free(text);
    reader_close(reader);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[64];
    int file = memfd_create("trace", 0);
    REQUIRE(write(file, data, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    REQUIRE(run(trace_report, path, "\n") == run(trace_plot, path, "</svg>\n"));
    close(file);
    return 0;
}
