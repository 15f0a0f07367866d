/* The declared parameters, with their values. All of it runs under the runtime lock. */
#ifndef MPOOL_BASE_PARAMS_H
#define MPOOL_BASE_PARAMS_H

#include "base/option.h"

/* Reads every source and declares the base's own parameters. */
mpool_status_t mpool_params_open(void);

typedef struct {
    struct mpool_param *params;
    struct mpool_setting *settings;
} mpool_closed_params_t;

/* Their strings, which components may have kept, last until they are freed. */
mpool_closed_params_t mpool_params_close(void);
void mpool_params_free(mpool_closed_params_t closed);

/* Declares a component's priority and parameters: all of them, or none. */
mpool_status_t mpool_params_declare(const char *component, int priority,
                                    const mpool_option_table_t *table);

/* Warns once of each setting that no parameter answers to. */
void mpool_params_warn_of_unknown(void);

/* For a name that the library itself declared. */
mpool_param_info_t mpool_param(const char *name);

#endif
