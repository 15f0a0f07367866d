#include "param/variables.h"

#include "param/option.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

mpool_status_t mpool_variables_push(mpool_setting_t **list, char *assignment, const char *source)
{
    char *value = assignment;
    const char *name = mpool_text_trim(strsep(&value, "="));
    if (!*name || name[strspn(name, NAME_CHARACTERS)])
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "%s: '%.80s' is no variable's name; write '-x NAME=VALUE'", source, name);
    /* A name alone passes the variable on, and the program has it already. */
    if (!value)
        return MPOOL_OK;
    value = mpool_text_unquote(value);
    if (!value)
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM, "%s: -x %.80s opens a quote and never closes it",
                          source, name);
    if (strncmp(name, MPOOL_ENVIRONMENT_PREFIX, strlen(MPOOL_ENVIRONMENT_PREFIX)) == 0)
        return mpool_param_file_push(list, name + strlen(MPOOL_ENVIRONMENT_PREFIX), value, source);
    if (strchr(value, ';'))
        return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                          "%s: -x can't give %.80s a value with ';' in it; set it in the shell",
                          source, name);
    char item[MPOOL_VALUE_MAX + 2];
    snprintf(item, sizeof item, "%s=%s", name, value);
    return mpool_settings_push(list, MPOOL_VARIABLES_PARAM, item, source);
}

mpool_status_t mpool_variables_join(mpool_setting_t **list)
{
    const mpool_setting_t *strongest = mpool_settings_find(*list, MPOOL_VARIABLES_PARAM);
    if (!strongest || !mpool_settings_find(strongest->next, MPOOL_VARIABLES_PARAM))
        return MPOOL_OK;
    char joined[MPOOL_VALUE_MAX + 1];
    char *start = joined + sizeof joined;
    for (const mpool_setting_t *at = strongest; at;
         at = mpool_settings_find(at->next, MPOOL_VARIABLES_PARAM)) {
        size_t length = strlen(at->value);
        if (length >= (size_t)(start - joined))
            return MPOOL_FAIL(MPOOL_ERR_BAD_PARAM,
                              "%s: the variables of -x pass the limit of 4 KiB; set some in the "
                              "shell",
                              at->source);
        *--start = at == strongest ? '\0' : ';';
        start -= length;
        memcpy(start, at->value, length);
    }
    return mpool_settings_push(list, MPOOL_VARIABLES_PARAM, start, strongest->source);
}

/* One that is set may differ on purpose: a stronger line, or a script behind mpool_run, set it. */
void mpool_variables_warn_of_unset(const mpool_setting_t *list)
{
    for (; (list = mpool_settings_find(list, MPOOL_VARIABLES_PARAM)); list = list->next) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(list->value, "="), list->value);
        if (strchr(list->value, '=') && !strchr(list->value, ';') && !getenv(name))
            mpool_log(MPOOL_LOG_WARNING,
                      "%s: only mpool_run sets %s; start the program with it, or set the variable "
                      "in the shell",
                      list->source, name);
    }
}
