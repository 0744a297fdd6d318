// The part of cuda.h that the card's other libraries call, so that libcuda and NCCL build without NVIDIA's headers.
#pragma once
#include "work.h"

// CUresult. The runtime's errors have the same numbers.
enum {
	SUCCESS = 0,
	INVALID_VALUE = 1,
	OUT_OF_MEMORY = 2,
	INVALID_DEVICE = 101,
	INVALID_HANDLE = 400,
	ILLEGAL_STATE = 401,
	NOT_READY = 600,
	ILLEGAL_ADDRESS = 700,
	DEVICE_ASSERT = 710,
	LAUNCH_FAILED = 719,
	NOT_SUPPORTED = 801,
	CAPTURE_UNSUPPORTED = 900,
	CAPTURE_INVALIDATED = 901,
	CAPTURE_MERGE = 902,
	CAPTURE_UNMATCHED = 903,
	CAPTURE_ISOLATION = 905,
	CAPTURED_EVENT = 907,
	CAPTURE_WRONG_THREAD = 908,
};

enum class Memory { Pageable = 0, Pinned = 1, Device = 2 }; // As CUmemorytype and cudaMemoryType

struct LaunchConfig {
	Size grid, block;
	unsigned shared_bytes;
	void *stream;
	void *attributes;
	unsigned attribute_count;
};

#pragma GCC visibility push(default)
extern "C" {
int cuGetErrorString(int error, const char **text);
int cuDeviceGetAttribute(int *value, int attribute, int card);
int cuCtxGetDevice(int *card);
int cuCtxSynchronize();

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
		   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **args, void **extra);
int cuLaunchKernelEx(const LaunchConfig *config, void *function, void **args, void **extra);

int cuStreamCreate(void **stream, unsigned flags);
int cuStreamQuery(void *stream);
int cuStreamSynchronize(void *stream);
int cuStreamWaitEvent(void *stream, void *event, unsigned flags);

int cuEventCreate(void **event, unsigned flags);
int cuEventDestroy_v2(void *event);
int cuEventRecord(void *event, void *stream);
int cuEventQuery(void *event);
int cuEventSynchronize(void *event);
int cuEventElapsedTime(float *ms, void *from, void *to);

int cuThreadExchangeStreamCaptureMode(int *mode);
int cuStreamBeginCapture_v2(void *stream, int mode);
int cuStreamEndCapture(void *stream, void **graph);
int cuStreamGetCaptureInfo(void *stream, int *status, unsigned long long *id);
int cuGraphGetNodes(void *graph, void **nodes, size_t *count);
int cuGraphLaunch(void *graph, void *stream);

int cuMemGetInfo_v2(size_t *free, size_t *total);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemAllocAsync(void **address, size_t bytes, void *stream);
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags);
int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags);
int cuMemHostUnregister(void *address);
int cuMemFree_v2(void *address);
int cuMemFreeAsync(void *address, void *stream);
int cuMemFreeHost(void *address);

int cuMemcpy(void *to, const void *from, size_t bytes);
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyPeerAsync(void *to, void *to_context, const void *from, void *from_context, size_t bytes, void *stream);
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream);

// NVIDIA's driver has none of these.
int simcardSelect(int card); // Makes it the thread's card, without making a context on it.
int simcardStickyError();
Memory simcardMemoryAt(const void *address, int *card);
void simcardNextCallEndsAt(int64_t time); // For replaying a trace: the thread's next call lasts until then.
}
#pragma GCC visibility pop

inline int launch_kernel(const Work &work, void *stream)
{
	const Size &grid = work.grid, &block = work.block;
	return cuLaunchKernel(function_of(work), grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream, 0, 0);
}
