/* cuda.h, with the forms of three calls that every driver from CUDA 12.0 on has. */
#ifndef MPOOL_GPU_CUDA_12_H
#define MPOOL_GPU_CUDA_12_H

#include <cuda.h>

#if CUDA_VERSION >= 13000
#undef cuMemAdvise
#undef cuMemPrefetchAsync
CUresult cuMemAdvise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice device);
CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t size, CUdevice device, CUstream stream);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, size_t *node_count);
#endif

#endif
