/* Open MPI's names for parameters, hints and their values, made ours. */
#ifndef MPOOL_PARAM_SPELLINGS_H
#define MPOOL_PARAM_SPELLINGS_H

#include "param/option.h"

/* Open MPI's component for reserved huge pages, and what does its work here. */
#define MPOOL_HUGEPAGE "hugepage"
#define MPOOL_HUGEPAGE_COMPONENT "system"
#define MPOOL_HUGEPAGE_PAGE_SIZE "2M"

#define MPOOL_VERBOSITY_NAMES "none, error, component, warn, info, trace, debug or max"

/* These return their argument, or a part of it, where nothing needs to change. */
const char *mpool_respell_param_name(const char *name);
const char *mpool_respell_hint_key(const char *key);
const char *mpool_respell_hint_value(const char *our_key, const char *text);

/* As mpool_option_parse(), for the parameter `name`, and with all that Open MPI takes. */
bool mpool_parse_param(const char *name, const mpool_option_t *option, const char *text,
                       mpool_option_value_t *value);

/* What to write in place of a parameter of Open MPI's that has no twin here; NULL for others. */
const char *mpool_advice_for_param(const char *name);

#endif
