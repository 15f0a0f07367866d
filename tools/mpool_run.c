/* Runs a program with mpool's parameters set and its bridge preloaded. */
#include "cli.h"
#include "preload.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <mpool/info.h>
#include <mpool/mpool.h>
#include <mpool/param.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: mpool_run [OPTION]... [--] PROGRAM [ARG]...\n"
    "Runs an unmodified program with MPI_Alloc_mem or shmem_malloc served by mpool.\n"
    "It goes after the launcher: mpirun -n 4 mpool_run --hints type=hbw ./app\n"
    "\n"
    "  --hints H         the memory to use, such as type=hbw; see mpool_info --all\n"
    "  --mca NAME VALUE  set a parameter\n"
    "  --report          print each rank's use of each pool at exit\n"
    "  --trace FILE      record each rank's allocations in FILE.RANK, for mpool_trace\n"
    "  --bridge NAME     mpi or shmem, for a script; a program's libraries show which\n"
    "  --help, --version\n";

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

static const char *bridge;

static int set_bridge(const char *name)
{
    bridge = name;
    return strcmp(name, "mpi") == 0 || strcmp(name, "shmem") == 0
               ? GO_ON
               : cli_fail(EXIT_USAGE, "--bridge takes mpi or shmem");
}

static int set_param(const char *name, const char *value)
{
    char variable[256];
    if (snprintf(variable, sizeof variable, "MPOOL_MCA_%s", name) >= (int)sizeof variable ||
        setenv(variable, value, 1) != 0)
        return cli_fail(EXIT_USAGE, "'%.80s' is no parameter's name; write --mca NAME VALUE", name);
    return GO_ON;
}

/* Open MPI's launcher takes our --mca for its own too, and has a framework called mpool itself. */
static int set_mca_param(const char *name, const char *value)
{
    char variable[256];
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", name);
    const char *theirs = getenv(variable);
    if (theirs && strcmp(theirs, value) == 0 && strncmp(name, "mpool", strlen("mpool")) == 0)
        unsetenv(variable);
    return set_param(name, value);
}

/* By its full path, since the program may change its folder. */
static int set_trace(const char *file)
{
    char folder[PATH_MAX] = "";
    char path[2 * PATH_MAX];
    if (!*file)
        return cli_fail(EXIT_USAGE, "--trace needs a file's name");
    if (*file != '/' && !getcwd(folder, sizeof folder))
        return cli_fail(EXIT_FAILURE, "can't find the current folder: %s", strerror(errno));
    snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", file);
    return set_param("mpool_base_trace", path);
}

static int read_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"hints", required_argument, NULL, 'H'},  {"mca", required_argument, NULL, 'm'},
        {"bridge", required_argument, NULL, 'b'}, {"report", no_argument, NULL, 'r'},
        {"trace", required_argument, NULL, 't'},  {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0}};
    int status = GO_ON;
    for (int option;
         status == GO_ON && (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (option == 'H')
            status = set_param("mpool_base_default_hints", optarg);
        else if (option == 'b')
            status = set_bridge(optarg);
        else if (option == 't')
            status = set_trace(optarg);
        else if (option == 'r')
            status = set_param("mpool_base_report", "yes");
        else if (option == 'm' && optind < argc)
            status = set_mca_param(optarg, argv[optind++]);
        else if (option == 'm')
            status = cli_fail(EXIT_USAGE, "--mca needs a name and a value");
        else
            status = cli_common_option(option, usage);
    }
    return status == GO_ON && optind == argc ? cli_fail(EXIT_USAGE, "no program to run; see --help")
                                             : status;
}

/* The program will give the warnings itself; this only stops a job that can't start. */
static int check_hints(void)
{
    mpool_param_set("mpool_base_verbose", "-1");
    if (mpool_init() != MPOOL_OK || mpool_explain(NULL, NULL, NULL) != MPOOL_OK)
        return cli_fail(EXIT_FAILURE, "%s", mpool_last_error());
    mpool_finalize();
    return GO_ON;
}

int main(int argc, char **argv)
{
    int status = read_options(argc, argv);
    if (status == GO_ON)
        status = check_hints();
    if (status != GO_ON)
        return status;
    if (!preload_bridges(argv[optind], bridge))
        return EXIT_FAILURE;
    execvp(argv[optind], argv + optind);
    return cli_fail(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "can't run %s: %s",
                    argv[optind], strerror(errno));
}
