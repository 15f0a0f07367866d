/* A table of declared parameters, each with the value that the settings give it. */
#ifndef MPOOL_PARAM_PARAMS_H
#define MPOOL_PARAM_PARAMS_H

#include "param/option.h"
#include "param/settings.h"
#include "util/compiler.h"

/* It only grows, so reading needs no lock. Once it is current, declare under MPOOL_LOCK_RUNTIME. */
typedef struct {
    mpool_setting_t *settings;
    _Atomic(struct mpool_param *) first;
} mpool_params_t;

/* What mpool_param_get() reads; NULL unless mpool is initialised. Under MPOOL_LOCK_RUNTIME. */
extern mpool_params_t *mpool_current_params;

#define MPOOL_FAIL_NOT_INITIALISED()                                                               \
    MPOOL_FAIL(MPOOL_ERR_STATE, "mpool is not initialised; call mpool_init first")

/* Declares a table's rows as mpool_COMPONENT_NAME: all of them, or none. */
mpool_status_t mpool_params_declare(mpool_params_t *params, const char *component,
                                    const mpool_option_t *table);

/* The same, with the component's priority in front. `*priority` is the default, then the value. */
mpool_status_t mpool_params_declare_component(mpool_params_t *params, const char *component,
                                              const mpool_option_t *table, int *priority);

/* NULL if it is not declared. */
const mpool_param_info_t *mpool_params_find(const mpool_params_t *params, const char *name);
void mpool_params_each(const mpool_params_t *params, mpool_param_info_fn visit, void *arg);

/* Warns once of each setting that no parameter answers to. */
void mpool_params_warn_of_unknown(const mpool_params_t *params);

/* Frees the settings too. */
void mpool_params_free(mpool_params_t *params);

#endif
