/* Put, get and fetch-and-add on two PEs; it knows nothing of mpool. */
#include "measure.h"

#include <shmem.h>

static long *word;

static void communicate(void *operation, size_t steps)
{
    for (size_t i = 0; i < steps; i++) {
        if (*(char *)operation == 'p')
            shmem_long_p(word, 1, 1);
        else if (*(char *)operation == 'g')
            shmem_long_g(word, 1);
        else
            shmem_long_atomic_fetch_add(word, 1, 1);
    }
}

int main(void)
{
    shmem_init();
    word = shmem_calloc(1, sizeof *word);
    for (char **name = (char *[]){"put", "get", "add", NULL}; *name && shmem_my_pe() == 0; name++)
        printf("%s %.2f\n", *name, median_ns(communicate, *name, 200000));
    shmem_finalize();
    return 0;
}
