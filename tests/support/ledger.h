/* A registrar that only keeps books, for the tests of mpool's own logic. A key is a serial number.
 */
#ifndef MPOOL_TESTS_LEDGER_H
#define MPOOL_TESTS_LEDGER_H

#include <mpool/rcache.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    atomic_size_t pins, unpins, bytes;
    size_t byte_limit;       /* beyond it, `pin` is out of memory; 0 for none */
    const char *unpinnable;  /* `pin` fails for a range with this byte */
    void (*meanwhile)(void); /* runs inside `pin` and `unpin` */
    atomic_bool live[1 << 20];
} ledger_t;

mpool_registrar_t ledger_registrar(ledger_t *ledger);

#endif
