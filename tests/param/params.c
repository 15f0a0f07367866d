/* Parameters, their sources and their files. */
#include "../support/harness.h"

#include <mpool/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* Replaces the library's own, which is why this test links statically. */
const char mpool_sysconfdir[] = "etc";

static mpool_param_info_t param(const char *name)
{
    mpool_param_info_t info = {.struct_size = sizeof info};
    OK(mpool_param_get(name, &info));
    return info;
}

static void require_keep(int64_t value, const char *source)
{
    OK(mpool_init());
    EQUAL(param("mpool_base_idle_keep").number, value);
    CONTAINS(param("mpool_base_idle_keep").source, source);
    OK(mpool_finalize());
}

TEST(each_source_beats_the_weaker_ones)
{
    REQUIRE(chdir(scratch_path("")) == 0 && mkdir("etc", 0700) == 0 && mkdir(".mpool", 0700) == 0);
    require_keep(32 * MIB, "default");
    write_file("etc/mpool-mca-params.conf", "mpool_base_idle_keep = 1");
    require_keep(1, "file etc/mpool-mca-params.conf:1");
    write_file(".mpool/mca-params.conf", "mpool_base_idle_keep = 9\nmpool_base_idle_keep = 2");
    require_keep(2, ".mpool/mca-params.conf:2");
    set_env_param("mpool_base_param_files", "NONE");
    require_keep(32 * MIB, "default");
    write_file("left", "mpool_base_idle_keep = 3");
    write_file("right", "mpool_base_idle_keep = 9");
    set_env_param("mpool_base_param_files", "~/left, right");
    require_keep(3, "left:1");
    set_env_param("mpool_base_idle_keep", "4");
    require_keep(4, "environment");
    OK(mpool_param_set("mpool_base_idle_keep", "9"));
    OK(mpool_param_set("MPOOL_BASE_IDLE_KEEP", "5"));
    require_keep(5, "program");
    write_file("etc/mpool-mca-params-override.conf", "mpool_base_idle_keep = 6");
    require_keep(6, "override.conf:1");
    unlink("etc/mpool-mca-params-override.conf");
    OK(mpool_param_set("mpool_base_idle_keep", NULL));
    require_keep(4, "environment");
}

TEST(setting_after_init_is_an_error)
{
    OK(mpool_init());
    FAILS(mpool_param_set("mpool", "system"), MPOOL_ERR_STATE, "after mpool_init");
    mpool_param_info_t info = {.struct_size = sizeof info};
    FAILS(mpool_param_get("mpool_base_verbos", &info), MPOOL_ERR_NOT_FOUND, "mpool_base_verbose?");
}

TEST(sizes_are_read_right)
{
    static const struct {
        const char *text;
        int64_t value;
    } sizes[] = {{"4096", 4096},  {"0x1000", 4096},     {"4k", 4096},           {"4KB", 4096},
                 {"4 KiB", 4096}, {"1.5G", 1610612736}, {"1T", 1LL << 40},      {" 2m ", 2 * MIB},
                 {"0100", 100},   {"0x1B", 27},         {".5k", 512},           {"12 B", 12},
                 {"0.1k", 103},   {"'8 M'", 8 * MIB},   {"4\u00a0MiB", 4 * MIB}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        set_env_param("mpool_base_idle_keep", sizes[i].text);
        require_keep(sizes[i].value, "environment");
    }
    static const char *const bad[] = {"abc",   "",       "-1",  "1.5", "1,5G",
                                      "4kk",   "1e3",    "4 4", "0x",  "1.G",
                                      "9000P", "4 KiBs", ".",   "k",   "99999999999999999999"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        set_env_param("mpool_base_idle_keep", bad[i]);
        FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "mpool_base_idle_keep");
        CONTAINS(mpool_last_error(), "(environment), but it takes a size");
    }
}

TEST(booleans_take_every_spelling)
{
    static const char *const words[] = {"0",   "1",   "FALSE", "True",     "no",
                                        "YES", "Off", "on",    "disabled", "ENABLED"};
    for (int i = 0; i < COUNT_OF(words); i++) {
        set_env_param("mpool_base_report", words[i]);
        OK(mpool_init());
        EQUAL(param("mpool_base_report").number, i % 2);
        OK(mpool_finalize());
    }
    set_env_param("mpool_base_report", "maybe");
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "yes or no");
}

static void use_file(const char *text)
{
    set_env_param("mpool_base_param_files", write_file("params.conf", text));
}

TEST(a_file_as_people_save_it_means_what_the_clean_one_means)
{
    static const char *const files[] = {
        "mpool_base_idle_keep = 4 KiB\nmpool_base_default_hints = size=1G\n",
        "mpool_base_idle_keep=4k\r\n\r\nmpool_base_default_hints=size=1G\r\n",
        "mpool_base_idle_keep=4k\rmpool_base_default_hints=size=1G",
        "\ufeffmpool_base_idle_keep = 4k\nmpool_base_default_hints = size=1G",
        "# it's a comment\nmpool_base_idle_keep = 4k # why\nmpool_base_default_hints = size=1G#x",
        "mpool_base_idle_keep = \"4k\" # \"\n\"mpool_base_default_hints\" = 'size=1G'",
        "mpool_base_idle_keep = \u201c4k\u201d\nmpool_base_default_hints\u00a0=\u00a0size=1G\u00a0",
        "\tMPOOL_Base_Idle_Keep\t=\t4K\t\n  \n  mpool_base_default_hints  =  size=1G  ",
        "--mca mpool_base_idle_keep 4 KiB\n-mca  mpool_base_default_hints \"size=1G\" # why"};
    capture_stderr();
    for (int i = 0; i < COUNT_OF(files); i++) {
        use_file(files[i]);
        OK(mpool_init());
        EQUAL(param("mpool_base_idle_keep").number, 4096);
        ck_assert_str_eq(param("mpool_base_default_hints").value, "size=1G");
        OK(mpool_finalize());
    }
    ck_assert_str_eq(captured_stderr(), "");
    use_file("mpool_base_default_hints = 'dir=/a#b' # c");
    OK(mpool_init());
    ck_assert_str_eq(param("mpool_base_default_hints").value, "dir=/a#b");
}

TEST(a_bad_file_names_the_line_and_the_cause)
{
    static const char *const cases[][2] = {
        {"\r\n\r\nmpool_base_verbose = loud", "params.conf:3), but it takes a whole number, from"},
        {"mpool_base_verbose = 101", "from -1 to 100"},
        {"\nmpool_base_verbose 1", "params.conf:2: can't read"},
        {"export MPOOL_MCA_mpool=system", "write 'name = value'"},
        {"--mca mpool", "--mca name value"},
        {"= 1", "can't read"},
        {"mpool = \"system", "never closes"},
        {"mpool = sistem",
         "params.conf:1) names an unknown component 'sistem'; did you mean system"},
        {"mpool = system,^memkind", "mixes"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        use_file(cases[i][0]);
        FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, cases[i][1]);
    }
    REQUIRE(truncate(scratch_path("params.conf"), 100) == 0);
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "UTF-16 or binary");
    set_env_param("mpool_base_param_files", scratch_path("absent"));
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "absent: No such file");
    set_env_param("mpool_base_param_files", scratch_path(""));
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "Is a directory");
    FAILS(mpool_finalize(), MPOOL_ERR_STATE, "not initialised");
}

TEST(input_past_a_limit_is_refused_by_name)
{
    static char text[MIB + 2];
    memset(text, '#', MIB);
    use_file(text);
    require_keep(32 * MIB, "default");
    text[MIB] = '#';
    use_file(text);
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "params.conf is larger than the limit of 1 MiB");
    set_env_param("mpool_base_param_files", "/dev/zero");
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM, "limit of 1 MiB");
    text[4097] = '\0';
    set_env_param("mpool_base_param_files", "none");
    set_env_param("mpool_base_default_hints", text);
    FAILS(mpool_init(), MPOOL_ERR_BAD_PARAM,
          "default_hints (environment) is longer than the limit");
}

TEST(an_unknown_name_gets_one_warning_with_the_nearest)
{
    use_file("mpool_base_verbos = 1\nmpool_base_verbos = 2\n");
    set_env_param("mpool_base_verbos", "1");
    capture_stderr();
    OK(mpool_init());
    OK(mpool_init());
    const char *warnings = captured_stderr();
    EQUAL(count_occurrences(warnings, "\n"), 1);
    CONTAINS(warnings, "did you mean mpool_base_verbose?");
}
