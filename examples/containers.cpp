// Standard containers in a pool. The launcher picks the memory: mpool_run --hints H ./containers
#include <cstdio>
#include <mpool/memory_resource.hpp>
#include <numeric>
#include <vector>

int main()
{
    if (mpool_init() != MPOOL_OK) {
        std::fprintf(stderr, "%s\n", mpool_last_error());
        return 1;
    }
    int status = 0;
    try {
        mpool_memory_resource resource;
        std::pmr::vector<long> values(1000000, &resource);
        std::iota(values.begin(), values.end(), 1);
        std::printf("the sum is %ld, in a %s pool\n",
                    std::accumulate(values.begin(), values.end(), 0L),
                    mpool_component_name(mpool_find(values.data())));
    } catch (const std::bad_alloc &) {
        std::fprintf(stderr, "%s\n", mpool_last_error());
        status = 1;
    }
    mpool_finalize();
    return status;
}
