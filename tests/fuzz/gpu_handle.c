/* A real handle, changed by the input, with and without a checksum to match. It needs the double.
 */
#include "../support/driver.h"
#include "fuzz.h"
#include "mpool_gpu/sharing.h"

static mpool_gpu_handle_t real;
static char *block;

static void export_a_block(void)
{
    mpool_t *pool = NULL;
    setenv("TEST_CUDA_DOUBLE", "1", 1);
    load_driver();
    REQUIRE(mpool_init() == MPOOL_OK && mpool_lookup("shareable=yes", &pool) == MPOOL_OK);
    REQUIRE((block = mpool_alloc(pool, 1000, 0, 0)) && mpool_gpu_export(block, &real) == MPOOL_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!block)
        export_a_block();
    mpool_handle_contents_t contents;
    mpool_gpu_handle_t handle = real;
    for (size_t i = 1; i + 1 < size; i += 2)
        handle.bytes[data[i] % sizeof handle] ^= data[i + 1];
    bool resealed = size > 0 && data[0] % 2;
    memcpy(&contents, &handle, sizeof contents);
    if (resealed) {
        /* The driver's part stays real: mpool doesn't read it, and it names a process. */
        memcpy(&contents.ipc, real.bytes + offsetof(mpool_handle_contents_t, ipc),
               sizeof contents.ipc);
        contents.checksum = mpool_handle_contents_checksum(&contents);
    }
    memcpy(&handle, &contents, sizeof contents);

    long objects = cuda_double->objects;
    bool intact = memcmp(&handle, &real, sizeof real) == 0;
    void *opened = NULL;
    mpool_status_t status = mpool_gpu_open(&handle, 0, &opened, NULL);
    REQUIRE(intact ? opened == block : resealed || status == MPOOL_ERR_INVALID);
    REQUIRE(status != MPOOL_OK || mpool_gpu_close(opened) == MPOOL_OK);
    REQUIRE(mpool_gpu_close_idle() == MPOOL_OK && cuda_double->objects == objects);
    return 0;
}
