/* The environment variables that `-x NAME=VALUE` asks for. mpool_run sets them; the library can't.
 */
#ifndef MPOOL_PARAM_VARIABLES_H
#define MPOOL_PARAM_VARIABLES_H

#include "param/settings.h"

#define MPOOL_VARIABLES_PARAM "mpool_base_env_list"

/* Takes "NAME=VALUE" or "NAME", which it edits. MPOOL_MCA_NAME is a setting of that parameter. */
mpool_status_t mpool_variables_push(mpool_setting_t **list, char *assignment, const char *source);

/* Puts a setting in front that has the variables of all the others, the strongest last. */
mpool_status_t mpool_variables_join(mpool_setting_t **list);

void mpool_variables_warn_of_unset(const mpool_setting_t *list);

#endif
