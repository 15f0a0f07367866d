#include "own_memory.h"

#include <link.h>
#include <pthread.h>
#include <search.h>

uintptr_t mpool_own_code_start, mpool_own_code_size;
atomic_size_t mpool_own_block_count;

static __typeof__(&MPI_Alloc_mem) own_alloc;
static __typeof__(&MPI_Free_mem) own_free;

/* Blocks are listed, since a free may be a tail call that hides who makes it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;

static int find_code(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && (uintptr_t)own_alloc - start < part->p_memsz) {
            mpool_own_code_start = start;
            mpool_own_code_size = part->p_memsz;
        }
    }
    return mpool_own_code_size > 0;
}

__attribute__((constructor)) static void find_mpi(void)
{
    own_alloc = MPIS_OWN(MPI_Alloc_mem);
    own_free = MPIS_OWN(MPI_Free_mem);
    dl_iterate_phdr(find_code, NULL);
}

void mpool_own_serve_nothing(void)
{
    mpool_own_code_start = 0;
    mpool_own_code_size = UINTPTR_MAX;
}

static int compare(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

int mpool_own_alloc(MPI_Aint size, MPI_Info info, void **base)
{
    int result = own_alloc(size, info, base);
    if (result != MPI_SUCCESS || !*base)
        return result;
    pthread_mutex_lock(&lock);
    bool listed = tsearch(*base, &blocks, compare);
    mpool_own_block_count += listed;
    pthread_mutex_unlock(&lock);
    if (!listed)
        own_free(*base);
    return listed ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

bool mpool_own_free(void *base, int *result)
{
    pthread_mutex_lock(&lock);
    bool listed = tdelete(base, &blocks, compare);
    mpool_own_block_count -= listed;
    pthread_mutex_unlock(&lock);
    if (listed)
        *result = own_free(base);
    return listed;
}
