/*
 * The layer of a pool that is traced, checked for leaks or run under a debugger. It must see every
 * call, so such a pool has no fast path. Other pools don't have the layer, and pay nothing.
 */
#ifndef MPOOL_LAYER_AUDIT_AUDIT_H
#define MPOOL_LAYER_AUDIT_AUDIT_H

#include "param/params.h"
#include "pool/request.h"

extern const mpool_option_t mpool_audit_params[];

/* Call when the parameters become current. If they ask for a trace, no child will write to it. */
void mpool_audit_prepare(const mpool_params_t *params);

/* Whether those parameters asked for a leak report. */
bool mpool_audit_reports_leaks(void);

/* Ends the trace. A later pool goes on with it. */
void mpool_audit_close_trace(void);

/* Puts the layer on top of the pool's stack, if the parameters call for it. */
mpool_status_t mpool_audit_wrap(mpool_t *pool, const mpool_shape_t *shape);

/* Prints the live blocks of a pool that has the layer, if the parameters asked for that. */
void mpool_audit_report_leaks(mpool_t *pool);

#endif
