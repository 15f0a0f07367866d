/* What Open MPI's users type: its files' syntax, and its names for values. */
#include "../support/harness.h"

#include <mpool/info.h>
#include <mpool/param.h>
#include <sys/stat.h>

static mpool_param_info_t param(const char *name)
{
    mpool_param_info_t info = {.struct_size = sizeof info};
    OK(mpool_param_get(name, &info));
    return info;
}

static void use_file(const char *text)
{
    set_env_param("mpool_base_param_files", write_file("params.conf", text));
}

static void require_value(const char *file, const char *name, const char *value)
{
    use_file(file);
    OK(mpool_init());
    ck_assert_str_eq(param(name).value, value);
    OK(mpool_finalize());
}

#define HINTS " mpool_base_default_hints "
#define PRIORITY " mpool_memkind_priority "

TEST(options_share_a_line_and_comments_of_each_kind_are_skipped)
{
    static const char *const files[] = {
        "--mca" HINTS "size=1G --mca" PRIORITY "-9",
        "-mca" PRIORITY "-9\t-mca" HINTS "'size=1G' # -mca" PRIORITY "1",
        "--mca" PRIORITY "1 --mca" HINTS "\"size=1G\"\u00a0--mca" PRIORITY "-9",
        "-x HOME --mca" HINTS "size=1G --x PATH -mca" PRIORITY "-9 -x TERM",
        "-x MPOOL_MCA_mpool_base_default_hints=size=1G -x MPOOL_MCA_mpool_memkind_priority = '-9'",
        "// it's the site's\n" HINTS "= size=1G // why\n" PRIORITY "= -9 /* why */",
        HINTS "= size=1G\n" PRIORITY "= -9\n/* it's off: # \n" PRIORITY "= 1\n**/",
        "/*/ a */ /**/" HINTS "= size=1G /* b\r\n */" PRIORITY "= -9\n# /*",
        "--mca" HINTS "size=1G /* -mca a b */ --mca" PRIORITY "-9 // -mca" PRIORITY "1"};
    capture_stderr();
    for (int i = 0; i < COUNT_OF(files); i++) {
        require_value(files[i], "mpool_base_default_hints", "size=1G");
        require_value(files[i], "mpool_memkind_priority", "-9");
    }
    ck_assert_str_eq(captured_stderr(), "");
}

TEST(a_value_keeps_what_only_looks_like_a_comment_or_an_option)
{
    const char *name = "mpool_memkind_default_dir";
    require_value("mpool_memkind_default_dir = //net//a/*b", name, "//net//a/*b");
    require_value("mpool_memkind_default_dir = /a -x b", name, "/a -x b");
    require_value("--mca mpool_memkind_default_dir '/a // --mca b' -x HOME", name, "/a // --mca b");
    require_value("--mca mpool_memkind_default_dir /a-x/b--mca", name, "/a-x/b--mca");
}

TEST(any_other_line_is_refused_with_its_place_and_cause)
{
    static const char *const cases[][2] = {
        {"\n--mca mpool --mca" PRIORITY "1", "needs a name and a value"},
        {"\n--mca mpool=system 1", "with no '='"},
        {"\n--mca" HINTS "= size=1G", "with no '='"},
        {"\n--mca" HINTS "size=1G --bind-to core", "the option '--bind-to'"},
        {"\n--mca" HINTS "size=1G \u2013mca" PRIORITY "1", "the option '\u2013mca'"},
        {"\n" HINTS "= size=1G --mca" PRIORITY "1", "on its own line"},
        {"\n-x", "no variable's name"},
        {"\n-x A B", "no variable's name"},
        {"\n-x A='1;2'", "with ';' in it"},
        {"\n/* off\nmpool = system\n", "never ends"},
        {"/*\n*/ */", "can't read"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        use_file(cases[i][0]);
        FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, cases[i][1]);
        CONTAINS(mpool_last_error(), "params.conf:2: ");
    }
}

TEST(variables_add_up_and_one_that_nobody_set_gets_a_warning)
{
    setenv("SET", "3", 1);
    capture_stderr();
    require_value("-x SET=1\n-x UNSET='a b' -x SET=3", "mpool_base_env_list",
                  "SET=1;UNSET=a b;SET=3");
    const char *warnings = captured_stderr();
    CONTAINS(warnings, "params.conf:2: only mpool_run sets UNSET");
    EQUAL(count_occurrences(warnings, "\n"), 1);
}

TEST(numbers_have_open_mpis_names)
{
    static const struct {
        const char *name, *text;
        int64_t number;
    } cases[] = {{"mpool_base_verbose", "none", -1},      {"mpool_base_verbose", "error", 0},
                 {"mpool_base_verbose", "component", 10}, {"mpool_base_verbose", "warn", 20},
                 {"mpool_base_verbose", "info", 40},      {"mpool_base_verbose", "trace", 60},
                 {"mpool_base_verbose", "DEBUG", 80},     {"mpool_base_verbose", "max", 100},
                 {"mpool_base_inherit", "t", 1},          {"mpool_base_inherit", "n", 0},
                 {"mpool_base_inherit", "2", 1},          {"mpool_system_priority", "1k", 1024}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        set_env_param(cases[i].name, cases[i].text);
        OK(mpool_init());
        EQUAL(param(cases[i].name).number, cases[i].number);
        OK(mpool_finalize());
    }
    set_env_param("mpool_base_verbose", "warning");
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "component, warn, info");
}

TEST(memkinds_parameters_take_open_mpis_values)
{
    static const char *const cases[][3] = {
        {"mpool_memkind_default_type = memkind_hbw", "mpool_memkind_default_type", "hbw"},
        {"mpool_memkind_default_type = MEMKIND_DEFAULT", "mpool_memkind_default_type", "dram"},
        {"mpool_memkind_default_type = 2", "mpool_memkind_default_type", "hbw"},
        {"mpool_memkind_default_policy = mempolicy_perferred_local", "mpool_memkind_default_policy",
         "preferred_local"},
        {"mpool_memkind_default_policy = 1", "mpool_memkind_default_policy", "bind_all"},
        {"mpool_memkind_default_bits = memkind_mask_page_size_2MB",
         "mpool_memkind_default_page_size", "2M"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        require_value(cases[i][0], cases[i][1], cases[i][2]);
    use_file("mpool_memkind_default_type = memkind_fast");
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "'memkind_fast' (file");
    capture_stderr();
    require_value("mpool_hugepage_page_size = 1G", "mpool", "");
    CONTAINS(captured_stderr(), "params.conf:1) is ignored; put page_size=");
}

TEST(a_tilde_is_the_home_folder_in_parameters_and_hints)
{
    char expected[1024];
    const char *home = getenv("HOME");
    snprintf(expected, sizeof expected, "%s/a:%s/b:/c~/d", home, home);
    require_value("mpool_memkind_default_dir = ~/a:~/b:/c~/d", "mpool_memkind_default_dir",
                  expected);
    REQUIRE(mkdir(scratch_path("pmem"), 0700) == 0);
    must_alloc(new_pool("type=pmem,dir='~/pmem'"), 1);
}

/* With size=1 every pool is refused, whether or not huge pages are reserved, by its hints. */
TEST(hugepage_means_reserved_pages_of_the_system_component)
{
    mpool_t *pool = NULL;
    set_env_param("mpool", "hugepage");
    ck_assert_str_eq(mpool_component_name(new_pool("")), "system");
    REQUIRE(mpool_create("mpool=HugePage,size=1", NULL, &pool) != MPOOL_OK);
    CONTAINS(mpool_last_error(), "mpool=system,page_size=2M,size=1");
    REQUIRE(mpool_create("page_size=1g,mpool=hugepage,size=1", NULL, &pool) != MPOOL_OK);
    CONTAINS(mpool_last_error(), "mpool=system,page_size=1G,size=1");
    OK(mpool_finalize());
    set_env_param("mpool", "^hugepage");
    ck_assert_str_eq(mpool_component_name(new_pool("")), "system");
}

TEST(an_empty_list_of_nodes_is_called_empty)
{
    if (!HAVE_MEMKIND)
        SKIP("built without memkind");
    setenv("MEMKIND_HBW_NODES", "", 1);
    mpool_t *pool = NULL;
    OK(mpool_init());
    FAILS(mpool_create("partition=memkind_hbw", NULL, &pool), MPOOL_ERR_UNAVAILABLE,
          "MEMKIND_HBW_NODES is set but empty");
}
