/* The range workload on VMA's virtual block, which frees by handle. */
#define NDEBUG
#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#include "measure.h"

#include <vma/vk_mem_alloc.h>

typedef VmaVirtualBlock range_t;
typedef VmaVirtualAllocation handle_t;

static range_t range_open(uint64_t count)
{
    VmaVirtualBlockCreateInfo info = {};
    info.size = count;
    range_t range = nullptr;
    require(vmaCreateVirtualBlock(&info, &range) == VK_SUCCESS, "vmaCreateVirtualBlock");
    return range;
}

static void range_close(range_t range)
{
    vmaClearVirtualBlock(range);
    vmaDestroyVirtualBlock(range);
}

ALWAYS_INLINE bool range_alloc(range_t range, uint32_t size, handle_t *handle)
{
    VmaVirtualAllocationCreateInfo info = {};
    info.size = size;
    VkDeviceSize offset = 0;
    return vmaVirtualAllocate(range, &info, handle, &offset) == VK_SUCCESS;
}

ALWAYS_INLINE void range_free(range_t range, handle_t handle)
{
    vmaVirtualFree(range, handle);
}

#include "range_workload.h"
