/* What users wrote, from every source, before it is matched to declared parameters. */
#ifndef MPOOL_PARAM_SETTINGS_H
#define MPOOL_PARAM_SETTINGS_H

#include <mpool/status.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct mpool_setting {
    struct mpool_setting *next;
    const char *name, *value, *source;
} mpool_setting_t;

/* The name of a setting that only notes a file: its value is the path, and its source the outcome.
 */
#define MPOOL_FILE_NOTE "= file"

#define MPOOL_ENVIRONMENT_PREFIX "MPOOL_MCA_"

/* Defined in a file of its own, so that a test can link another. */
extern const char mpool_sysconfdir[];

/* A list has the strongest setting first, so the first of a name wins. This adds at the front. */
mpool_status_t mpool_settings_push(mpool_setting_t **list, const char *name, const char *value,
                                   const char *source);
const mpool_setting_t *mpool_settings_find(const mpool_setting_t *list, const char *name);
void mpool_settings_free(mpool_setting_t *list);

/* The program's own settings, which outlast mpool_finalize(). A NULL value removes one. */
mpool_status_t mpool_settings_set_by_program(const char *name, const char *value);

/* Reads every source. */
mpool_status_t mpool_settings_gather(mpool_setting_t **list);

/* Pushes a file's settings, so its last line wins. */
mpool_status_t mpool_param_file_read(const char *path, bool must_exist, mpool_setting_t **list);

/* Pushes one setting of a file, unless a file may not have it. */
mpool_status_t mpool_param_file_push(mpool_setting_t **list, const char *name, const char *value,
                                     const char *source);

/* Parses a file's contents, which it edits. `text[length]` must be writable. */
mpool_status_t mpool_param_file_parse(const char *path, char *text, size_t length,
                                      mpool_setting_t **list);

#endif
