/* A shorthand over the public interface, so that components can use it too. */
#ifndef MPOOL_UTIL_PARAM_H
#define MPOOL_UTIL_PARAM_H

#include <mpool/param.h>

/* A declared parameter. It reads as empty if another thread has just finalized mpool. */
static inline mpool_param_info_t mpool_param(const char *name)
{
    mpool_param_info_t info = {.struct_size = sizeof info, .name = name, .value = "", .source = ""};
    mpool_param_get(name, &info);
    return info;
}

#endif
