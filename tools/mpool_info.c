/* Shows the components, their answers to a set of hints, and the parameters. */
#include "cli.h"
#include "info_output.h"

#include <getopt.h>
#include <inttypes.h>
#include <mpool/info.h>
#include <mpool/mpool.h>
#include <mpool/param.h>
#include <mpool/placement.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: mpool_info [--hints H] [--all] [--parsable | --json]\n"
    "Shows which component would serve a set of hints, and why the others would not,\n"
    "then the machine's memory and the parameter files.\n"
    "\n"
    "  --hints H   such as type=hbw; without it, the default pool's\n"
    "  --all       also every parameter, with its value and source, and every hint\n"
    "  --parsable  lines such as mca:mpool:COMPONENT:param:NAME:FIELD:TEXT\n"
    "  --json      one JSON object\n"
    "  --help, --version\n"
    "\n"
    "Exits with 1 if no component accepts the hints.\n";

static output_format_t format = OUTPUT_TEXT;

typedef struct {
    const char *winner;
    bool falls_back;
    unsigned asked;
} outcome_t;

static void show_verdict(const mpool_verdict_t *verdict, void *arg)
{
    outcome_t *outcome = arg;
    if (verdict->selected)
        *outcome = (outcome_t){verdict->component, !verdict->accepts, outcome->asked};
    if (format == OUTPUT_TEXT) {
        if (outcome->asked == 0)
            puts("\nComponent  Priority  Answer");
        printf("%-10s %8d  %s%s\n", verdict->component, verdict->priority,
               verdict->accepts ? "accepts" : "declines: ", verdict->reason);
    }
    outcome->asked++;
    output_record(verdict->component, "query", NULL);
    output_text("description", verdict->description);
    output_number("priority", verdict->priority);
    output_flag("accepts", verdict->accepts);
    output_flag("selected", verdict->selected);
    output_text("reason", verdict->reason);
}

static int show_selection(const char *hints)
{
    mpool_param_info_t defaults = {.struct_size = sizeof defaults};
    mpool_param_get("mpool_base_default_hints", &defaults);
    const char *shown = *hints ? hints : defaults.value;
    if (format == OUTPUT_TEXT)
        printf("mpool %s\nHints: %.200s\n", mpool_version(), *shown ? shown : "(none)");
    output_text("version", mpool_version());
    output_text("hints", shown);
    output_list("components");
    outcome_t outcome = {0};
    mpool_status_t status = mpool_explain(hints, show_verdict, &outcome);
    if (status == MPOOL_OK && format == OUTPUT_TEXT)
        printf("\nSelected: %s%s\n", outcome.winner, outcome.falls_back ? ", as the fallback" : "");
    if (status == MPOOL_OK)
        return EXIT_SUCCESS;
    return cli_fail(EXIT_FAILURE, "%s",
                    outcome.asked && status == MPOOL_ERR_UNAVAILABLE
                        ? "no component accepts these hints"
                        : mpool_last_error());
}

static void print_node(const mpool_node_t *node)
{
    char bandwidth[32] = "-";
    char latency[32] = "-";
    char pages[96];
    if (node->bandwidth)
        snprintf(bandwidth, sizeof bandwidth, "%s/s", cli_size(node->bandwidth).text);
    if (node->latency_ns)
        snprintf(latency, sizeof latency, "%" PRIu64 " ns", node->latency_ns);
    snprintf(pages, sizeof pages, "%" PRIu64 "/%" PRIu64 ", %" PRIu64 "/%" PRIu64,
             node->free_pages_2m, node->pages_2m, node->free_pages_1g, node->pages_1g);
    printf("%4d  %-8s %10s %10s %12s %8s  %-17s  %s\n", node->node, node->type,
           cli_size(node->total).text, cli_size(node->free).text, bandwidth, latency, pages,
           *node->hints ? node->hints : "(not in this job's cpuset)");
}

static void show_node(const mpool_node_t *node, void *unused)
{
    (void)unused;
    if (format == OUTPUT_TEXT)
        print_node(node);
    char number[16];
    snprintf(number, sizeof number, "%d", node->node);
    output_record("base", "node", number);
    output_text("type", node->type);
    output_text("hints", node->hints);
    output_number("total", (int64_t)node->total);
    output_number("free", (int64_t)node->free);
    output_number("bandwidth", (int64_t)node->bandwidth);
    output_number("latency_ns", (int64_t)node->latency_ns);
    output_number("pages_2m", (int64_t)node->pages_2m);
    output_number("free_pages_2m", (int64_t)node->free_pages_2m);
    output_number("pages_1g", (int64_t)node->pages_1g);
    output_number("free_pages_1g", (int64_t)node->free_pages_1g);
}

static void show_nodes(void)
{
    if (format == OUTPUT_TEXT)
        puts("\nNode  Type           Size       Free    Bandwidth  Latency  Free 2M, 1G pages  "
             "Hints");
    output_list("nodes");
    mpool_list_nodes(show_node, NULL);
}

static void show_file(const char *path, bool exists, void *count)
{
    char number[16];
    snprintf(number, sizeof number, "%d", ++*(int *)count);
    if (format == OUTPUT_TEXT)
        printf("  %s%s\n", path, exists ? "" : " (absent)");
    output_record("base", "file", number);
    output_text("path", path);
    output_flag("exists", exists);
}

static void show_files(void)
{
    if (format == OUTPUT_TEXT)
        puts("\nParameter files, the strongest first");
    output_list("files");
    mpool_list_param_files(show_file, &(int){0});
}

static void show_param(const mpool_param_info_t *param, void *unused)
{
    (void)unused;
    if (format == OUTPUT_TEXT)
        printf("  %s = \"%s\" (%s)\n      %s\n      Takes: %s\n", param->name, param->value,
               param->source, param->help, param->allowed);
    output_record(param->component, "param", param->name);
    output_text("value", param->value);
    output_text("source", param->source);
    output_text("type", param->type);
    output_text("default", param->default_value);
    output_text("allowed", param->allowed);
    output_text("help", param->help);
}

static void show_params(void)
{
    if (format == OUTPUT_TEXT)
        puts("\nParameters (set MPOOL_MCA_<name> in the environment)");
    output_list("params");
    mpool_list_params(show_param, NULL);
}

static void show_hint(const mpool_hint_info_t *hint, void *unused)
{
    (void)unused;
    if (format == OUTPUT_TEXT)
        printf("  %s (%s): %s\n      Takes: %s\n", hint->key, hint->component, hint->help,
               hint->allowed);
    output_record(hint->component, "hint", hint->key);
    output_text("allowed", hint->allowed);
    output_text("help", hint->help);
}

static void show_hints(void)
{
    if (format == OUTPUT_TEXT)
        puts("\nHints");
    output_list("hint_keys");
    mpool_list_hints(show_hint, NULL);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"hints", required_argument, NULL, 'H'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"parsable", no_argument, NULL, 'p'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {0}};
    const char *hints = "";
    bool all = false;
    for (int option; (option = getopt_long(argc, argv, "ah", options, NULL)) != -1;) {
        output_format_t chosen = option == 'p' ? OUTPUT_PARSABLE : OUTPUT_JSON;
        if (option == 'H')
            hints = optarg;
        else if (option == 'a')
            all = true;
        else if (option != 'p' && option != 'j')
            return cli_common_option(option, usage);
        else if (format != OUTPUT_TEXT && format != chosen)
            return cli_fail(EXIT_USAGE, "give --parsable or --json, not both");
        else
            format = chosen;
    }
    if (optind < argc)
        return cli_fail(EXIT_USAGE, "unexpected '%.80s'; hints go after --hints", argv[optind]);
    if (mpool_init() != MPOOL_OK)
        return cli_fail(EXIT_FAILURE, "%s", mpool_last_error());

    output_begin(format);
    int status = show_selection(hints);
    show_nodes();
    show_files();
    if (all) {
        show_params();
        show_hints();
    }
    output_end();
    mpool_finalize();
    return cli_finish(status);
}
