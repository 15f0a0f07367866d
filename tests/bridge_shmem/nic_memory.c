/* A double for an OpenSHMEM whose network card has memory, which it gives for one hint. */
#include <dlfcn.h>
#include <stdio.h>

#define DEVICE_NIC_MEMORY (1 << 4)

static long on_the_card[8];

void *pshmemx_malloc_with_hint(size_t size, long hint)
{
    void *(*own)(size_t, long) = (void *(*)(size_t, long))dlsym(RTLD_NEXT, __func__);
    return hint == DEVICE_NIC_MEMORY ? on_the_card : own(size, hint);
}

void pshmem_free(void *block)
{
    if (block == on_the_card)
        puts("the card's block is freed");
    else
        ((void (*)(void *))dlsym(RTLD_NEXT, __func__))(block);
}
