#include "util/patches.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#define COMPARED_BYTES 32

typedef struct {
    const void *code;
    bool patched;
} search_t;

const void *mpool_libc_function(const char *name)
{
    void *libc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);
    const void *function = libc ? dlsym(libc, name) : NULL;
    if (libc)
        dlclose(libc);
    return function;
}

static int compare_with_file(struct dl_phdr_info *object, size_t size, void *arg)
{
    (void)size;
    search_t *search = arg;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        uintptr_t offset = (uintptr_t)search->code - object->dlpi_addr - part->p_vaddr;
        if (part->p_type != PT_LOAD || offset >= part->p_filesz)
            continue;
        char original[COMPARED_BYTES];
        int file = open(object->dlpi_name, O_RDONLY | O_CLOEXEC);
        if (file < 0)
            return 1;
        if (pread(file, original, sizeof original, (off_t)(part->p_offset + offset)) ==
            sizeof original)
            search->patched = memcmp(original, search->code, sizeof original) != 0;
        close(file);
        return 1;
    }
    return 0;
}

bool mpool_libc_is_patched(const char *name)
{
    search_t search = {mpool_libc_function(name), true};
    if (search.code)
        dl_iterate_phdr(compare_with_file, &search);
    return search.patched;
}

bool mpool_libc_has_memory_hooks(void)
{
    static const char *const names[] = {"munmap", "mmap", "mremap", "madvise", "shmdt", "brk"};
    bool patched = false;
    for (size_t i = 0; i < sizeof names / sizeof names[0] && !patched; i++)
        patched = mpool_libc_is_patched(names[i]);
    return patched;
}
