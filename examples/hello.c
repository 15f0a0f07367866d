/* The smallest program. Try it with MPOOL_MCA_mpool=memkind. */
#include <mpool/mpool.h>
#include <stdio.h>

int main(void)
{
    double *field = NULL;
    if (mpool_init() != MPOOL_OK || !(field = mpool_alloc(NULL, 1 << 20, 64, MPOOL_ALLOC_ZERO))) {
        fprintf(stderr, "%s\n", mpool_last_error());
        return 1;
    }
    printf("%zu bytes from %s\n", mpool_usable_size(field), mpool_component_name(NULL));
    mpool_free(NULL, field);
    return mpool_finalize() == MPOOL_OK ? 0 : 1;
}
