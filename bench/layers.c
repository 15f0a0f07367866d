/* A free and an allocation through each kind of layer, beside a plain pool. Usage: layers SIZE */
#include "measure.h"

#include <mpool/heap.h>

static size_t size;

static mpool_status_t pass_alloc(mpool_module_t *module, size_t bytes, size_t align, unsigned flags,
                                 void **block)
{
    return module->inner->alloc(module->inner, bytes, align, flags, block);
}

static mpool_status_t pass_free(mpool_module_t *module, void *block)
{
    return module->inner->free(module->inner, block);
}

static mpool_status_t create(const mpool_request_t *request, mpool_module_t **module)
{
    static mpool_module_t wrappers[2];
    bool bypass = mpool_request_number(request, "bypass", false);
    *module = &wrappers[bypass];
    **module = (mpool_module_t){sizeof **module, .alloc = pass_alloc, .free = pass_free,
                                .bypass_on_hit = bypass};
    mpool_source_t source = {.struct_size = sizeof source};
    mpool_status_t status = mpool_source_open("mpool=system", &source);
    return status == MPOOL_OK ? mpool_heap_create(request, &source, &(*module)->inner) : status;
}

static void cycle(void *pool, size_t steps)
{
    for (size_t i = 0; i < steps; i++) {
        void *block = mpool_alloc(pool, size, 0, 0);
        require(block && mpool_free(pool, block) == MPOOL_OK, "a block");
    }
}

static void measure(const char *name, const char *hints, size_t fill)
{
    mpool_t *pool = NULL;
    require(mpool_create(hints, NULL, &pool) == MPOOL_OK &&
                (!fill || mpool_alloc(pool, fill, 0, 0)),
            hints);
    printf("%s %.2f\n", name, median_ns(cycle, pool, 1 << 20));
}

int main(int argc, char **argv)
{
    static const mpool_option_t hints[] = {{MPOOL_OPTION("bypass", MPOOL_TYPE_BOOL, "")}, {0}};
    static const mpool_component_t wrapper = {MPOOL_COMPONENT("wrapper", "", 0), .hints = hints,
                                              .create = create};
    require(argc == 2 && mpool_component_register(&wrapper) == MPOOL_OK && mpool_init() == MPOOL_OK,
            "usage: layers SIZE");
    size = strtoul(argv[1], NULL, 10);
    measure("plain", "", 0);
    measure("bypassed", "bypass=yes", 0);
    measure("wrapped", "bypass=no", 0);
    measure("roomy", "size=64M,fallback=yes", 0);
    measure("full", "size=64M,fallback=yes", 64 << 20);
    return 0;
}
