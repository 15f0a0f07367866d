/* Reads the traces that `mpool_run --trace` records. */
#include "cli.h"
#include "trace/commands.h"
#include "trace/ranks.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char usage[] =
    "Usage: mpool_trace report [--pool N] FILE...\n"
    "       mpool_trace replay [--pool N] [--hints H] FILE\n"
    "       mpool_trace plot [--pool N] [-o SVG] FILE\n"
    "Reads a trace from mpool_run --trace FILE. Under a launcher, each rank writes FILE.RANK.\n"
    "\n"
    "  report     peaks, sizes, and the size= that would have sufficed\n"
    "  replay     makes the same calls on a pool with these hints; exits with 1 if one fails\n"
    "  plot       an SVG of use over time, and of the segments at the first failure or the peak\n"
    "\n"
    "  --pool N   only this pool, as numbered by report\n"
    "  --hints H  such as type=hbw,size=1G; without it, the default pool's\n"
    "  -o, --output SVG  where the plot goes; without it, standard output\n"
    "  --help, --version\n";

static struct {
    uint64_t pool;
    const char *hints, *output;
} given;

static int read_pool(const char *text)
{
    char *end = NULL;
    long long number = strtoll(text, &end, 10);
    given.pool = (uint64_t)number;
    return number > 0 && !*end ? GO_ON : cli_fail(EXIT_USAGE, "--pool takes a number from 1");
}

static int read_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"pool", required_argument, NULL, 'p'},   {"hints", required_argument, NULL, 'H'},
        {"output", required_argument, NULL, 'o'}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0}};
    int status = GO_ON;
    for (int option;
         status == GO_ON && (option = getopt_long(argc, argv, "ho:", options, NULL)) != -1;) {
        if (option == 'H')
            given.hints = optarg;
        else if (option == 'o')
            given.output = optarg;
        else
            status = option == 'p' ? read_pool(optarg) : cli_common_option(option, usage);
    }
    return status;
}

static int report_file(const char *path)
{
    static bool any_before;
    reader_t *reader = reader_open(path);
    if (!reader)
        return EXIT_FAILURE;
    if (any_before)
        putchar('\n');
    any_before = true;
    int status = trace_report(reader, given.pool, stdout);
    reader_close(reader);
    return status;
}

static int report(char **files)
{
    int status = EXIT_SUCCESS;
    for (; *files; files++) {
        ranks_t ranks = ranks_find(*files);
        for (size_t i = 0; i < ranks.count; i++)
            status |= report_file(ranks.paths[i]);
        ranks_free(ranks);
    }
    trace_report_totals(stdout);
    return status;
}

static int save(const char *svg, size_t size)
{
    FILE *file = fopen(given.output, "w");
    bool written = file && fwrite(svg, 1, size, file) == size;
    if (file && fclose(file) == 0 && written)
        return EXIT_SUCCESS;
    return cli_fail(EXIT_FAILURE, "can't write %s: %s", given.output, strerror(errno));
}

/* Drawn in memory first, so that a bad trace leaves an older picture alone. */
static int plot(reader_t *reader)
{
    struct stat trace;
    struct stat output;
    if (!given.output && isatty(STDOUT_FILENO))
        return cli_fail(EXIT_USAGE, "the plot is an SVG; give -o FILE.svg, or redirect it");
    if (given.output && stat(given.output, &output) == 0 && stat(reader->path, &trace) == 0 &&
        trace.st_dev == output.st_dev && trace.st_ino == output.st_ino)
        return cli_fail(EXIT_USAGE, "%s is the trace itself; give -o another file", given.output);
    char *svg = NULL;
    size_t size = 0;
    FILE *memory = cli_need(open_memstream(&svg, &size));
    int status = trace_plot(reader, given.pool, memory);
    cli_need(fclose(memory) == 0 ? svg : NULL);
    if (status == EXIT_SUCCESS && given.output)
        status = save(svg, size);
    else if (status == EXIT_SUCCESS)
        fwrite(svg, 1, size, stdout);
    free(svg);
    return status;
}

static int run_on_one(bool plots, const char *file)
{
    int status = EXIT_FAILURE;
    reader_t *reader = NULL;
    ranks_t ranks = ranks_find(file);
    if (ranks.count > 1) {
        status = cli_fail(EXIT_USAGE, "each rank has a trace of its own; name one, such as %s",
                          ranks.paths[1]);
    } else if ((reader = reader_open(ranks.paths[0]))) {
        status = plots ? plot(reader) : trace_replay(reader, given.pool, given.hints);
        reader_close(reader);
    }
    ranks_free(ranks);
    return status;
}

int main(int argc, char **argv)
{
    int status = read_options(argc, argv);
    if (status != GO_ON)
        return status;
    const char *command = optind < argc ? argv[optind++] : "";
    bool reports = strcmp(command, "report") == 0;
    bool replays = strcmp(command, "replay") == 0;
    bool plots = strcmp(command, "plot") == 0;
    if (!reports && !replays && !plots)
        return cli_fail(EXIT_USAGE, "the command is report, replay or plot; see --help");
    if (optind == argc || (!reports && optind + 1 < argc))
        return cli_fail(EXIT_USAGE, "%s needs one trace; see --help", command);
    if ((given.hints && !replays) || (given.output && !plots))
        return cli_fail(EXIT_USAGE, "--hints is only for replay, and -o only for plot");
    return cli_finish(reports ? report(argv + optind) : run_on_one(plots, argv[optind]));
}
