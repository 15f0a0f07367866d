/* Registers 256 MiB with io_uring in pieces that share pages: directly, then twice by a cache. */
#include "../examples/uring_registrar.h"
#include "measure.h"

#include <sys/mman.h>

#define MESSAGE ((size_t)256 << 20)
#define PIECE ((size_t)512 << 10)

static mpool_registrar_t registrar;

static double send_in_pieces(mpool_rcache_t *cache, char *message)
{
    double start = now_ns();
    for (char *piece = message; piece < message + MESSAGE; piece += PIECE) {
        if (cache) {
            mpool_region_t *region = NULL;
            require(mpool_rcache_get(cache, piece, PIECE, 0, &region) == MPOOL_OK, "get");
            mpool_rcache_put(cache, region);
        } else {
            void *key = NULL;
            require(registrar.pin(registrar.arg, piece, PIECE, 0, &key) == MPOOL_OK, "pin");
            registrar.unpin(registrar.arg, piece, PIECE, key);
        }
    }
    return (now_ns() - start) / 1000;
}

int main(void)
{
    static uring_t uring;
    mpool_rcache_t *cache = NULL;
    if (mpool_init() != MPOOL_OK || uring_open(&uring, &registrar) != MPOOL_OK ||
        mpool_rcache_create(NULL, &registrar, &cache) != MPOOL_OK)
        require(0, mpool_last_error());
    char *memory = mmap(NULL, MESSAGE + PIECE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    send_in_pieces(NULL, memory + 16);
    printf("direct %.1f\n", send_in_pieces(NULL, memory + 16));
    printf("first %.1f\n", send_in_pieces(cache, memory + 16));
    printf("second %.1f\n", send_in_pieces(cache, memory + 16));
    return 0;
}
