// The probed functions, and the body of each. This file alone is compiled again for -DSTEPPED.
#include "exports.h"

EXPORT(cuInit, initialize)

EXPORT_PTSZ(cuLaunchKernel, launch_plain)
EXPORT_PTSZ(cuLaunchCooperativeKernel, launch_plain)
EXPORT_PTSZ(cuLaunchKernelEx, launch_configured)
EXPORT_PTSZ(cuGraphLaunch, launch_graph)
EXPORT_PTSZ(cuStreamBeginCapture_v2, begin_capture)
EXPORT_PTSZ(cuStreamEndCapture, end_capture)

EXPORT_PTSZ(cuStreamSynchronize, synchronize_stream)
EXPORT(cuEventSynchronize, synchronize_event)
EXPORT(cuCtxSynchronize, synchronize_context)
EXPORT(cuCtxSynchronize_v2, synchronize_context)

EXPORT_PTDS(cuMemcpy, copy_any)
EXPORT_PTDS(cuMemcpyHtoD_v2, copy_to_card)
EXPORT_PTDS(cuMemcpyDtoH_v2, copy_to_host)
EXPORT_PTDS(cuMemcpyDtoD_v2, copy_on_card)
EXPORT_PTSZ(cuMemcpyAsync, copy_any_async)
EXPORT_PTSZ(cuMemcpyHtoDAsync_v2, copy_to_card_async)
EXPORT_PTSZ(cuMemcpyDtoHAsync_v2, copy_to_host_async)
EXPORT_PTSZ(cuMemcpyDtoDAsync_v2, copy_on_card_async)
EXPORT_PTSZ(cuMemcpyPeerAsync, copy_to_peer_async)
EXPORT_PTSZ(cuMemcpy2DAsync_v2, copy_nothing)
EXPORT_PTSZ(cuMemcpyBatchAsync, copy_nothing)

EXPORT_PTDS(cuMemsetD8_v2, set_8)
EXPORT_PTDS(cuMemsetD16_v2, set_16)
EXPORT_PTDS(cuMemsetD32_v2, set_32)
EXPORT_PTSZ(cuMemsetD8Async, set_8_async)
EXPORT_PTSZ(cuMemsetD16Async, set_16_async)
EXPORT_PTSZ(cuMemsetD32Async, set_32_async)

EXPORT(cuMemAlloc_v2, allocate_on_card)
EXPORT(cuMemAllocManaged, allocate_on_card)
EXPORT(cuMemHostAlloc, allocate_pinned)
EXPORT_PTSZ(cuMemAllocAsync, allocate_async)
EXPORT_PTSZ(cuMemAllocFromPoolAsync, allocate_async)
EXPORT(cuMemFree_v2, free_on_card)
EXPORT_PTSZ(cuMemFreeAsync, free_async)

EXPORT(cuMemCreate, create_handle)
EXPORT(cuMemRetainAllocationHandle, retain_handle)
EXPORT(cuMemRelease, release_handle)
