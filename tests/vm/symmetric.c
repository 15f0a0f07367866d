/* An OpenSHMEM program that knows nothing of mpool. */
#include "nodes.h"

#include <shmem.h>

#define SIZE ((size_t)32 << 20)

int main(void)
{
    shmem_init();
    char *array = shmem_malloc(SIZE);
    report_share("symmetric array", array, SIZE);
    shmem_barrier_all();
    shmem_char_p(array, 5, !shmem_my_pe());
    shmem_barrier_all();
    printf("the put %s; shmem_ptr %s\n", *array == 5 ? "arrived" : "was lost",
           shmem_ptr(array, !shmem_my_pe()) ? "works" : "is NULL");
    shmem_finalize();
    return 0;
}
