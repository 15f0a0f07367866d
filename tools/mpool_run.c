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
    "Runs an unmodified program in the memory that the hints ask for. It goes after the\n"
    "launcher: mpiexec -n 4 mpool_run --serve all --hints type=hbw --summary ./app\n"
    "\n"
    "  --hints H         the memory to use, such as type=hbw; see mpool_info --all\n"
    "  --hints +H        adds to the default hints, where H alone replaces them\n"
    "  --serve LIST      any of mpi (the default), malloc and static, or all\n"
    "  --summary[=FILE]  print one table for the job at its end, or save it as JSON\n"
    "  --mca NAME VALUE  set a parameter\n"
    "  --report          print each rank's use of each pool, and where its memory was\n"
    "  --trace FILE      record each rank's allocations in FILE.RANK, for mpool_trace\n"
    "  --bridge NAME     mpi or shmem, for a script; a program's libraries show which\n"
    "  --help, --version\n";

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

static preload_plan_t plan;

static int set_bridge(const char *name)
{
    plan.bridge = name;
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
static int set_path(const char *param, const char *option, const char *file)
{
    char folder[PATH_MAX] = "";
    char path[2 * PATH_MAX];
    if (!*file)
        return cli_fail(EXIT_USAGE, "%s needs a file's name", option);
    if (*file != '/' && !getcwd(folder, sizeof folder))
        return cli_fail(EXIT_FAILURE, "can't find the current folder: %s", strerror(errno));
    snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", file);
    return set_param(param, path);
}

/* mpool adds hints that start with a plus sign to a file's; this adds them to the environment's. */
static int set_hints(const char *hints)
{
    const char *earlier = *hints == '+' ? getenv("MPOOL_MCA_mpool_base_default_hints") : NULL;
    char *joined = NULL;
    if (!earlier || !*earlier)
        return set_param("mpool_base_default_hints", hints);
    cli_need(asprintf(&joined, "%s,%s", earlier, hints) < 0 ? NULL : joined);
    int status = set_param("mpool_base_default_hints", joined);
    free(joined);
    return status;
}

static int set_summary(const char *file)
{
    return file ? set_path("mpool_base_summary", "--summary=", file)
                : set_param("mpool_base_summary", "yes");
}

static int read_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"hints", required_argument, NULL, 'H'},  {"mca", required_argument, NULL, 'm'},
        {"bridge", required_argument, NULL, 'b'}, {"report", no_argument, NULL, 'r'},
        {"trace", required_argument, NULL, 't'},  {"help", no_argument, NULL, 'h'},
        {"serve", required_argument, NULL, 's'},  {"summary", optional_argument, NULL, 'S'},
        {"version", no_argument, NULL, 'V'},      {0}};
    int status = GO_ON;
    for (int option;
         status == GO_ON && (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        const char *value = optarg ? optarg : "";
        if (option == 'H')
            status = set_hints(value);
        else if (option == 's')
            status = set_param("mpool_base_serve", value);
        else if (option == 'S')
            status = set_summary(optarg);
        else if (option == 'b')
            status = set_bridge(value);
        else if (option == 't')
            status = set_path("mpool_base_trace", "--trace", value);
        else if (option == 'r')
            status = set_param("mpool_base_report", "yes");
        else if (option == 'm' && optind < argc)
            status = set_mca_param(value, argv[optind++]);
        else if (option == 'm')
            status = cli_fail(EXIT_USAGE, "--mca needs a name and a value");
        else
            status = cli_common_option(option, usage);
    }
    return status == GO_ON && optind == argc ? cli_fail(EXIT_USAGE, "no program to run; see --help")
                                             : status;
}

static const char *param_value(const char *name)
{
    mpool_param_info_t param = {.struct_size = sizeof param, .value = ""};
    mpool_param_get(name, &param);
    return param.value;
}

enum {
    SERVE_MPI = 1,
    SERVE_MALLOC = 2,
    SERVE_STATIC = 4,
    SERVE_ALL = 7
};

/* 0 for an unknown word. */
static unsigned serve_bits(const char *word)
{
    static const char *const words[] = {[SERVE_MPI] = "mpi",
                                        [SERVE_MALLOC] = "malloc",
                                        [SERVE_STATIC] = "static",
                                        [SERVE_ALL] = "all"};
    unsigned bits = SERVE_ALL;
    while (bits && !(words[bits] && strcasecmp(word, words[bits]) == 0))
        bits--;
    return bits;
}

static int read_serve_list(bool *serves_all)
{
    char *list = cli_need(strdup(param_value("mpool_base_serve")));
    unsigned served = 0;
    int status = GO_ON;
    for (char *rest = list, *word; status == GO_ON && (word = strtok_r(rest, ", \t", &rest));) {
        served |= serve_bits(word);
        if (!serve_bits(word))
            status =
                cli_fail(EXIT_USAGE,
                         "can't serve '%.80s'; give any of mpi, malloc and static, or all", word);
    }
    free(list);
    plan.mpi = !served || (served & SERVE_MPI);
    plan.process = served & (SERVE_MALLOC | SERVE_STATIC);
    *serves_all = served == SERVE_ALL;
    return status;
}

static void note_if_special(const mpool_verdict_t *verdict, void *is_special)
{
    const char *hints = param_value("mpool_base_default_hints");
    if (verdict->selected)
        *(bool *)is_special = strcmp(verdict->component, "system") == 0
                                  ? strcasestr(hints, "page_size") != NULL
                                  : strcmp(verdict->component, "gpu") != 0;
}

/* The program will give the warnings itself; this only stops a job that can't start. */
static int check_and_plan(void)
{
    bool is_special = false;
    bool serves_all = false;
    mpool_param_set("mpool_base_verbose", "-1");
    if (!export_variables())
        return EXIT_FAILURE;
    if (mpool_init() != MPOOL_OK || mpool_explain(NULL, note_if_special, &is_special) != MPOOL_OK)
        return cli_fail(EXIT_FAILURE, "%s", mpool_last_error());
    int status = read_serve_list(&serves_all);
    plan.summary = *param_value("mpool_base_summary");
    mpool_finalize();
    if (is_special && !serves_all)
        setenv("MPOOL_MCA_mpool_base_expect_use", "yes", 0);
    char process[16];
    snprintf(process, sizeof process, "%d", getpid());
    setenv("MPOOL_RUN_PID", process, 1);
    return status;
}

static int run(int argc, char **argv)
{
    int status = read_options(argc, argv);
    if (status == GO_ON)
        status = check_and_plan();
    if (status != GO_ON)
        return status;
    if (!preload_bridges(argv[optind], plan))
        return EXIT_FAILURE;
    execvp(argv[optind], argv + optind);
    return cli_fail(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "can't run %s: %s",
                    argv[optind], strerror(errno));
}

/* Past the exit handlers, or libmpool would report on a program that never ran. */
int main(int argc, char **argv)
{
    _exit(cli_finish(run(argc, argv)));
}
