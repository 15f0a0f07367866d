#include "mpool_gpu/choice.h"

#include "mpool_gpu/create.h"
#include "pages/local_ranks.h"
#include "pages/numa.h"
#include "util/error.h"
#include "util/log.h"
#include "util/os.h"
#include "util/param.h"
#include "util/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_DEVICES 64
#define MOST_RANKS 1024
#define NOWHERE UINT16_MAX

/* Ranks that see other devices than this one, by CUDA_VISIBLE_DEVICES, don't count. */
typedef struct {
    uint16_t *cpu_domains;
    size_t cpu_count;
    uint16_t domains[MOST_RANKS]; /* of each rank's first CPU */
    bool sees_others[MOST_RANKS];
} ranks_t;

typedef struct {
    int count;
    uint16_t domains[MOST_DEVICES];
    unsigned loads[MOST_DEVICES];
} devices_t;

static void note_rank(const mpool_local_rank_t *rank, void *arg)
{
    ranks_t *ranks = arg;
    size_t cpu = 0;
    while (cpu + 1 < ranks->cpu_count && !CPU_ISSET_S(cpu, sizeof rank->cpus, rank->cpus))
        cpu++;
    ranks->domains[rank->rank] = ranks->cpu_domains[cpu];
    ranks->sees_others[rank->rank] = !rank->has_same_setting;
}

static uint16_t domain_of(int ordinal)
{
    char address[32] = "";
    char path[96];
    char text[16] = "";
    int64_t node = -1;
    CUdevice device = 0;
    if (MPOOL_CU(cuDeviceGet, &device, ordinal) == CUDA_SUCCESS)
        MPOOL_CU(cuDeviceGetPCIBusId, address, sizeof address, device);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/numa_node", mpool_text_lower(address));
    mpool_set_t with_cpus = mpool_numa_cpu_nodes();
    uint16_t domain = 0;
    if (!mpool_os_read_text(path, text, sizeof text) || !mpool_parse_int(text, &node))
        return NOWHERE;
    MPOOL_SET_EACH (other, &with_cpus) {
        if (other == node)
            return domain;
        domain++;
    }
    return NOWHERE;
}

/* The least loaded device in this domain, or in any for NOWHERE, that has less than `most`; or -1.
 */
static int take_device(devices_t *devices, uint16_t domain, unsigned most)
{
    int best = -1;
    for (int i = 0; i < devices->count; i++) {
        if ((domain == NOWHERE || devices->domains[i] == domain) && devices->loads[i] < most &&
            (best < 0 || devices->loads[i] < devices->loads[best]))
            best = i;
    }
    if (best >= 0)
        devices->loads[best]++;
    return best;
}

/* Every rank works out the same deal: first near devices up to an even load, then the rest. */
static int deal(const ranks_t *ranks, mpool_local_ranks_t local, unsigned sharers,
                devices_t *devices)
{
    bool is_served[MOST_RANKS] = {false};
    int own = 0;
    unsigned even = (unsigned)mpool_max(sharers / (unsigned)devices->count, 1);
    for (int pass = 0; pass < 2; pass++) {
        for (long rank = 0; rank < local.count; rank++) {
            if (is_served[rank] || ranks->sees_others[rank])
                continue;
            int device = pass ? take_device(devices, NOWHERE, UINT_MAX)
                              : take_device(devices, ranks->domains[rank], even);
            is_served[rank] = device >= 0;
            own = rank == local.rank && device >= 0 ? device : own;
        }
    }
    return own;
}

/* `*ordinal` is this rank's device if it is to be dealt one. */
static mpool_status_t find_sharers(bool is_dealt, int *ordinal, unsigned *sharers)
{
    mpool_local_ranks_t local = mpool_launcher_local_ranks();
    devices_t devices = {0};
    ranks_t ranks = {0};
    if (local.count > MOST_RANKS)
        return MPOOL_FAIL(
            MPOOL_ERR_UNAVAILABLE,
            "more than %d ranks on a host can't share its GPUs; give device= and size=",
            MOST_RANKS);
    mpool_status_t status = MPOOL_CUDA(cuDeviceGetCount, &devices.count);
    if (status != MPOOL_OK ||
        (status = mpool_numa_cpu_domains(&ranks.cpu_domains, &ranks.cpu_count)) != MPOOL_OK)
        return status;
    devices.count = devices.count < MOST_DEVICES ? devices.count : MOST_DEVICES;
    bool places_differ = false;
    for (int i = 0; is_dealt && i < devices.count; i++)
        places_differ |= (devices.domains[i] = domain_of(i)) != devices.domains[0];
    if (places_differ || secure_getenv("CUDA_VISIBLE_DEVICES"))
        mpool_local_ranks_each(local, "CUDA_VISIBLE_DEVICES", note_rank, &ranks);
    mpool_metadata_free(ranks.cpu_domains);
    *sharers = 0;
    for (long rank = 0; rank < local.count; rank++)
        *sharers += !ranks.sees_others[rank];
    if (is_dealt) {
        *ordinal = deal(&ranks, local, *sharers, &devices);
        *sharers = devices.loads[*ordinal];
    }
    return MPOOL_OK;
}

static bool is_local(const mpool_request_t *request)
{
    const char *hint = mpool_request_hint(request, "device");
    return hint && mpool_text_equal_nocase(hint, "local");
}

/* -1 if the thread has no context. A CUdevice is its ordinal. */
static int current_ordinal(void)
{
    CUcontext context = NULL;
    CUdevice device = 0;
    return MPOOL_CU(cuCtxGetCurrent, &context) == CUDA_SUCCESS && context &&
                   MPOOL_CU(cuCtxGetDevice, &device) == CUDA_SUCCESS
               ? device
               : -1;
}

/* Without a context it is device 0, as in the CUDA runtime. */
bool mpool_gpu_resolve_device(char *value)
{
    mpool_device_t first;
    if (!mpool_text_equal_nocase(value, "current") || mpool_device_find(0, &first) != MPOOL_OK)
        return false;
    int ordinal = current_ordinal();
    snprintf(value, sizeof "current", "%d", ordinal > 0 ? ordinal : 0);
    return true;
}

mpool_status_t mpool_gpu_choose(const mpool_request_t *request, mpool_device_t *device)
{
    const char *hint = mpool_request_hint(request, "device");
    int64_t number = hint ? 0 : mpool_param("mpool_gpu_device").number;
    if (hint && !is_local(request) && !mpool_text_equal_nocase(hint, "current") &&
        (!mpool_parse_int(hint, &number) || number < 0 || number > INT_MAX))
        return MPOOL_FAIL(MPOOL_ERR_BAD_HINT,
                          "hint device is '%.80s', but it takes a number from 0, local or current",
                          hint);
    int ordinal = (int)number;
    unsigned sharers = 0;
    mpool_status_t status = mpool_device_find(ordinal, device);
    if (status == MPOOL_OK && is_local(request) &&
        (status = find_sharers(true, &ordinal, &sharers)) == MPOOL_OK)
        status = mpool_device_find(ordinal, device);
    return status;
}

mpool_status_t mpool_gpu_rank_capacity(const mpool_request_t *request, const mpool_device_t *device,
                                       uint64_t *capacity)
{
    size_t total = 0;
    int ordinal = 0;
    unsigned sharers = 1;
    mpool_status_t status = MPOOL_CUDA(cuDeviceTotalMem, &total, device->device);
    if (status == MPOOL_OK)
        status = find_sharers(is_local(request), &ordinal, &sharers);
    *capacity = total / mpool_max(sharers, 1);
    return status;
}

void mpool_gpu_warn_if_not_current(const mpool_request_t *request, const mpool_device_t *device)
{
    static atomic_bool warned;
    if (warned || mpool_request_hint(request, "device") ||
        strcmp(mpool_param("mpool_gpu_device").source, "default") != 0)
        return;
    int current = current_ordinal();
    if (current >= 0 && current != device->ordinal && !atomic_exchange(&warned, true))
        mpool_log(MPOOL_LOG_WARNING,
                  "a pool without device= is on device %d, but this thread's is %d; add "
                  "device=current or device=local",
                  device->ordinal, current);
}
