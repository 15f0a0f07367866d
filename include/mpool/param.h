/* Parameters: set them before mpool_init(), and read them and their sources after it. */
#ifndef MPOOL_PARAM_H
#define MPOOL_PARAM_H

#include <mpool/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How the text of a parameter or a hint is read. */
typedef enum {
    MPOOL_TYPE_TEXT = 0,   /**< As it is, case kept: paths and names. */
    MPOOL_TYPE_CHOICE = 1, /**< One of `choices`, in any case. */
    MPOOL_TYPE_BOOL = 2,   /**< 1/0, true/false, yes/no, on/off, enabled/disabled. */
    MPOOL_TYPE_INT = 3,    /**< Decimal, or hexadecimal after 0x. */
    MPOOL_TYPE_SIZE = 4,   /**< 4096, 0x1000, 4k, 4KB, 4 KiB, 1.5G: powers of 1024. */
    MPOOL_TYPE_LIST = 5,   /**< Numbers and ranges, such as 0,2-3. */
    MPOOL_TYPE_SHARE = 6   /**< A size, or 1% to 100%, whose number is -1 to -100. */
} mpool_type_t;

/** One row of a component's table of parameters, or of hints. A row of zeros ends the table. */
typedef struct {        /* NOLINT(clang-analyzer-optin.performance.Padding): it grows at the end */
    size_t struct_size; /**< sizeof(mpool_option_t) */
    /** Lower case. The parameter `x` of the component `c` is known to users as `mpool_c_x`. */
    const char *name;
    mpool_type_t type;
    const char *help;
    const char *default_value; /**< Parameters only; NULL is empty. */
    const char *choices;       /**< For MPOOL_TYPE_CHOICE: "a|b|c". */
    int64_t min, max;          /**< For numbers and sizes; both 0 means any. */
    /**
     * Hints only: what the hint means beside `fallback=TYPE`. NULL: it is the first tier's alone.
     * MPOOL_BOTH_TIERS: the second tier gets it too, if it takes it. A TYPE: it describes that
     * memory, so it goes to the second tier when that is of this type.
     */
    const char *tier;
    /** Hints only: with this hint, the component is asked after all the others. */
    bool asked_last;
    /**
     * Hints only, optional: for a value whose meaning depends on the caller, such as "current",
     * overwrites it with one that is no longer and returns true. mpool_lookup() then asks each
     * time.
     */
    bool (*resolve)(char *value);
} mpool_option_t;

#define MPOOL_BOTH_TIERS "*"

/** Starts a row: `{MPOOL_OPTION("depth", MPOOL_TYPE_INT, "Help"), .default_value = "4"}`. */
#define MPOOL_OPTION(name_, type_, help_)                                                          \
    .struct_size = sizeof(mpool_option_t), .name = (name_), .type = (type_), .help = (help_)

/** A parameter as it stands. Its strings last until the last mpool_finalize() returns. */
typedef struct {
    size_t struct_size; /**< Set to sizeof(mpool_param_info_t) before the call. */
    const char *name;
    const char *component; /**< A component's name, or "base". */
    const char *type;      /**< "text", "choice", "bool", "int", "size", "list" or "share". */
    const char *value;
    int64_t number; /**< The value of a boolean, number or size. */
    const char *default_value;
    const char *source;  /**< "default", "environment", "program" or "file PATH:LINE". */
    const char *allowed; /**< What it takes, in words. */
    const char *help;
} mpool_param_info_t;

/**
 * Sets a parameter by its full name, for every later mpool_init(); a NULL value takes that back.
 * mpool_init() checks the value. MPOOL_ERR_STATE while mpool is initialised.
 */
MPOOL_API mpool_status_t mpool_param_set(const char *name, const char *value);

/** Describes a parameter, by its full name. */
MPOOL_API mpool_status_t mpool_param_get(const char *name, mpool_param_info_t *info);

typedef void (*mpool_param_info_fn)(const mpool_param_info_t *param, void *arg);

/** Reports each parameter. */
MPOOL_API mpool_status_t mpool_list_params(mpool_param_info_fn report, void *arg);

typedef void (*mpool_param_file_fn)(const char *path, bool exists, void *arg);

/** Reports each parameter file that mpool_init() looked for, the strongest first. */
MPOOL_API mpool_status_t mpool_list_param_files(mpool_param_file_fn report, void *arg);

#ifdef __cplusplus
}
#endif
#endif
