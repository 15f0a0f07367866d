/* Streams, events and capture. Work runs as late as the rules allow, and the newest stream first.
 */
#include "internal.h"

#define MOST_STREAMS 256

typedef struct work {
    struct work *next;
    uintptr_t to, from;
    size_t size;
    unsigned char byte;
    struct queue *awaited;
    uint64_t awaited_count;
} work_t;

/* Outlives its handle, as a destroyed stream's work does. */
typedef struct queue {
    struct queue *older;
    unsigned long long id;
    work_t *first, **last;
    uint64_t queued, done;
    bool blocking;
    CUstreamCaptureStatus capture;
} queue_t;

struct CUstream_st {
    queue_t *queue;
};

struct CUevent_st {
    queue_t *queue;
    uint64_t count;
};

static struct CUstream_st handles[MOST_STREAMS];
static queue_t *newest, *legacy;
static _Thread_local queue_t *per_thread;

static queue_t *new_queue(bool blocking)
{
    queue_t *queue = calloc(1, sizeof *queue);
    *queue = (queue_t){.older = newest,
                       .id = newest ? newest->id + 1 : 1,
                       .last = &queue->first,
                       .blocking = blocking};
    return newest = queue;
}

static queue_t *queue_of(CUstream stream)
{
    if (stream == CU_STREAM_PER_THREAD)
        return per_thread = per_thread ? per_thread : new_queue(true);
    if (!stream || stream == CU_STREAM_LEGACY)
        return legacy = legacy ? legacy : new_queue(false);
    return stream->queue;
}

static void run(queue_t *queue, uint64_t count)
{
    for (work_t *work; queue->done < count && (work = queue->first); queue->done++) {
        if (work->awaited)
            run(work->awaited, work->awaited_count);
        else if (work->from)
            memcpy(double_reach(work->to), double_reach(work->from), work->size);
        else if (work->size)
            memset(double_reach(work->to), work->byte, work->size);
        queue->first = work->next;
        queue->last = queue->first ? queue->last : &queue->first;
        free(work);
    }
}

void double_run_all_streams(void)
{
    cuda_double.waits++;
    for (queue_t *queue = newest; queue; queue = queue->older)
        run(queue, queue->queued);
}

bool double_is_queued_on(uintptr_t address, size_t size)
{
    for (queue_t *queue = newest; queue; queue = queue->older) {
        for (work_t *work = queue->first; work; work = work->next) {
            if (work->to - address < size || work->from - address < size)
                return true;
        }
    }
    return false;
}

bool double_break_captures(void)
{
    bool any = false;
    for (queue_t *queue = newest; queue; queue = queue->older) {
        any |= queue->capture != CU_STREAM_CAPTURE_STATUS_NONE;
        queue->capture = queue->capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : queue->capture;
    }
    return any;
}

static bool would_join_a_capture(const queue_t *used)
{
    for (queue_t *queue = newest; used == legacy && queue; queue = queue->older) {
        if (queue->blocking && queue->capture)
            return true;
    }
    return false;
}

#define USE(queue, stream)                                                                         \
    queue_t *const(queue) = queue_of(stream);                                                      \
    RULE((queue) != NULL, CUDA_ERROR_INVALID_HANDLE);                                              \
    RULE(!(would_join_a_capture(queue) && double_break_captures()),                                \
         CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)

static CUresult enqueue(CUstream stream, work_t work)
{
    USE(queue, stream);
    if (queue->capture)
        return CUDA_SUCCESS;
    *queue->last = memcpy(malloc(sizeof work), &work, sizeof work);
    queue->last = &(*queue->last)->next;
    queue->queued++;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    BEGIN(NEEDS_CONTEXT);
    CUstream lowest = handles;
    while (lowest < handles + MOST_STREAMS - 1 && lowest->queue)
        lowest++;
    lowest->queue = new_queue(!(flags & CU_STREAM_NON_BLOCKING));
    *stream = lowest;
    cuda_double.objects++;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    BEGIN(GIVES_BACK);
    RULE(stream->queue, CUDA_ERROR_INVALID_HANDLE);
    stream->queue = NULL;
    cuda_double.objects--;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    BEGIN(NEEDS_CONTEXT);
    USE(queue, stream);
    *id = queue->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    BEGIN(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | GIVES_BACK);
    USE(queue, stream);
    RULE(!queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    cuda_double.waits++;
    run(queue, queue->queued);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    BEGIN(NEEDS_CONTEXT | UNSAFE_IN_CAPTURE | GIVES_BACK);
    double_run_all_streams();
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    BEGIN(NEEDS_CONTEXT);
    return enqueue(stream, (work_t){.to = to, .from = from, .size = size});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
    BEGIN(NEEDS_CONTEXT);
    return enqueue(stream, (work_t){.to = to, .byte = byte, .size = size});
}

/* The tests hold a real stream up with one; here it is late anyway. */
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *arg)
{
    (void)function, (void)arg;
    BEGIN(NEEDS_CONTEXT);
    return enqueue(stream, (work_t){0});
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    BEGIN(NEEDS_CONTEXT);
    USE(queue, stream);
    RULE(queue != legacy && mode == CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_INVALID_VALUE);
    queue->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    BEGIN(NEEDS_CONTEXT);
    USE(queue, stream);
    bool intact = queue->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    queue->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    return intact ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    BEGIN(NEEDS_CONTEXT);
    const queue_t *queue = queue_of(stream);
    RULE(queue, CUDA_ERROR_INVALID_HANDLE);
    if (would_join_a_capture(queue))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = queue->capture;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    BEGIN(NEEDS_CONTEXT);
    *event = calloc(1, sizeof **event);
    cuda_double.objects++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    BEGIN(GIVES_BACK);
    free(event);
    cuda_double.objects--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    BEGIN(NEEDS_CONTEXT);
    USE(queue, stream);
    RULE(!queue->capture, CUDA_ERROR_CAPTURED_EVENT);
    *event = (struct CUevent_st){queue, queue->queued};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    BEGIN(UNSAFE_IN_CAPTURE);
    return !event->queue || event->queue->done >= event->count ? CUDA_SUCCESS
                                                               : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    BEGIN(UNSAFE_IN_CAPTURE);
    cuda_double.waits++;
    if (event->queue)
        run(event->queue, event->count);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    (void)flags;
    BEGIN(NEEDS_CONTEXT);
    return enqueue(stream, (work_t){.awaited = event->queue, .awaited_count = event->count});
}
