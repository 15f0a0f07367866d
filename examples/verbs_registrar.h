/* A registrar for an RDMA device. A key is a `struct ibv_mr *`. */
#ifndef VERBS_REGISTRAR_H
#define VERBS_REGISTRAR_H

#include <infiniband/verbs.h>
#include <mpool/rcache.h>

mpool_registrar_t verbs_registrar(struct ibv_pd *domain);

#endif
