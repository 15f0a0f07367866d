/* Start-up, devices, contexts, and the rules that all calls share. */
#include "internal.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

cuda_double_t cuda_double = {
    .memory = (size_t)6 << 30, .devices = 2, .failure = CUDA_ERROR_UNKNOWN};

struct CUctx_st {
    int references;
    unsigned long long id; /* 0 from a reset until it is retained again */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_in;
static bool exiting;
static struct CUctx_st contexts[8];
static _Thread_local CUcontext stack[16];
static _Thread_local int depth;
static _Thread_local bool in_callback;
static unsigned long long last_context_id;
static _Thread_local CUstreamCaptureMode capture_mode;

CUresult double_violation(const char *call, const char *rule, CUresult result)
{
    fprintf(stderr, "cuda double: %s broke the rule: %s\n", call, rule);
    cuda_double.violations++;
    return result;
}

int double_current_device(void)
{
    return depth ? (int)(stack[depth - 1] - contexts) : -1;
}

void double_call_back(CUhostFn function, void *arg)
{
    in_callback = true;
    function(arg);
    in_callback = false;
}

CUresult double_begin(const char *call, unsigned rules)
{
    if (exiting || (started_in && started_in != getpid())) {
        double_violation(call, "no call from a destructor or a forked child", CUDA_SUCCESS);
        abort();
    }
    /* cuLaunchHostFunc and cuUserObjectCreate. The thread has the lock already. */
    if (in_callback)
        return double_violation(call, "no call from a host function", CUDA_ERROR_NOT_PERMITTED);
    if (cuda_double.before_call)
        cuda_double.before_call(call);
    pthread_mutex_lock(&lock);
    cuda_double.calls++;
    cuda_double.allocation_calls += (rules & ALLOCATES) != 0;
    if (!started_in)
        return double_violation(call, "cuInit comes first", CUDA_ERROR_NOT_INITIALIZED);
    if ((rules & NEEDS_CONTEXT) && (depth == 0 || stack[depth - 1]->references == 0))
        return double_violation(call, "a context is current", CUDA_ERROR_INVALID_CONTEXT);
    /* CUDA_ERROR_CONTEXT_IS_DESTROYED */
    if ((rules & NEEDS_CONTEXT) && !stack[depth - 1]->id)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    /* CUDA_ERROR_ILLEGAL_ADDRESS: "any further CUDA work will return the same error" */
    if (cuda_double.fault && (rules & (UNSAFE_IN_CAPTURE | NEEDS_CONTEXT)))
        return cuda_double.fault;
    if ((rules & UNSAFE_IN_CAPTURE) && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        double_break_captures())
        return double_violation(call, "relaxed mode during a capture",
                                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (!(rules & GIVES_BACK) && cuda_double.fail_in > 0 && --cuda_double.fail_in == 0)
        return cuda_double.failure;
    return CUDA_SUCCESS;
}

void double_unlock(const CUresult *unused)
{
    (void)unused;
    if (!in_callback)
        pthread_mutex_unlock(&lock);
}

static void shut_down(void)
{
    exiting = true;
}

CUresult cuInit(unsigned flags)
{
    RULE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    if (cuda_double.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    if (!started_in) {
        started_in = getpid();
        atexit(shut_down);
    }
    BEGIN(0);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_SUCCESS ? "no error" : "the double's error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    BEGIN(0);
    *count = cuda_double.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    BEGIN(0);
    RULE(ordinal >= 0 && ordinal < cuda_double.devices, CUDA_ERROR_INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    BEGIN(0);
    RULE(device >= 0 && device < cuda_double.devices, CUDA_ERROR_INVALID_DEVICE);
    *value = attribute != CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
             !cuda_double.without_vmm;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    BEGIN(0);
    *context = &contexts[device];
    contexts[device].references++;
    contexts[device].id = contexts[device].id ? contexts[device].id : ++last_context_id;
    cuda_double.objects++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    BEGIN(GIVES_BACK);
    RULE(contexts[device].references > 0, CUDA_ERROR_INVALID_CONTEXT);
    contexts[device].references--;
    cuda_double.objects--;
    return CUDA_SUCCESS;
}

/* cuDevicePrimaryCtxReset: it destroys all allocations and state, and releases nothing. */
CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    BEGIN(GIVES_BACK);
    double_destroy_streams(device);
    double_destroy_allocations(device);
    contexts[device].id = 0;
    return CUDA_SUCCESS;
}

/* cuCtxGetId: "unique for the life of the program" */
CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    BEGIN(GIVES_BACK);
    *id = context->id;
    return context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    BEGIN(NEEDS_CONTEXT | GIVES_BACK);
    *device = double_current_device();
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    (void)device;
    BEGIN(0);
    *bytes = cuda_double.memory;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int capacity, CUdevice device)
{
    BEGIN(0);
    snprintf(address, (size_t)capacity, "FFFF:%02X:00.0", device);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    BEGIN(0);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    BEGIN(0);
    RULE(context && context->references > 0 && depth < 16, CUDA_ERROR_INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    BEGIN(GIVES_BACK);
    RULE(depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    BEGIN(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ? GIVES_BACK : 0);
    CUstreamCaptureMode old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}
