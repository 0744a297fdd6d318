// Memory, copies and memsets, which are the driver's under other names.
#include "runtime.h"

API int cudaMemGetInfo(size_t *free, size_t *total) { return cuMemGetInfo_v2(free, total); }
API int cudaMalloc(void **address, size_t bytes) { return AS(cudaMalloc_v3020, cuMemAlloc_v2(address, bytes)); }
API int cudaFree(void *address) { return AS(cudaFree_v3020, cuMemFree_v2(address)); }
API int cudaFreeHost(void *address) { return AS(cudaFreeHost_v3020, cuMemFreeHost(address)); }
API int cudaFreeAsync(void *address, void *stream) { return AS(cudaFreeAsync_v11020, cuMemFreeAsync(address, stream)); }
API int cudaHostRegister(void *address, size_t bytes) { return remember(cuMemHostRegister_v2(address, bytes, 0)); }
API int cudaHostUnregister(void *address) { return remember(cuMemHostUnregister(address)); }

API int cudaMallocAsync(void **address, size_t bytes, void *stream)
{
	return AS(cudaMallocAsync_v11020, cuMemAllocAsync(address, bytes, stream));
}

API int cudaHostAlloc(void **address, size_t bytes, unsigned flags)
{
	return AS(cudaHostAlloc_v3020, cuMemHostAlloc(address, bytes, flags));
}

API int cudaPointerGetAttributes(cudaPointerAttributes *attributes, void *address)
{
	attributes->type = cudaMemoryType(simcardMemoryAt(address, &attributes->device));
	attributes->devicePointer = attributes->hostPointer = address;
	return SUCCESS;
}

static int copy_async(void *to, const void *from, size_t bytes, void *stream)
{
	if (simcardMemoryAt(from, nullptr) != Memory::Device)
		return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
	if (simcardMemoryAt(to, nullptr) != Memory::Device)
		return cuMemcpyDtoHAsync_v2(to, from, bytes, stream);
	return cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
}

API int cudaMemcpy(void *to, const void *from, size_t bytes) { return AS(cudaMemcpy_v3020, cuMemcpy(to, from, bytes)); }

API int cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, void *stream)
{
	return AS(cudaMemcpyAsync_v3020, copy_async(to, from, bytes, stream));
}

API int cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t bytes, void *stream)
{
	return AS(cudaMemcpyPeerAsync_v4000, cuMemcpyPeerAsync(to, nullptr, from, nullptr, bytes, stream));
}

API int cudaMemset(void *to, int value, size_t bytes)
{
	return AS(cudaMemset_v3020, cuMemsetD8Async(to, value, bytes, nullptr));
}

API int cudaMemsetAsync(void *to, int value, size_t bytes, void *stream)
{
	return AS(cudaMemsetAsync_v3020, cuMemsetD8Async(to, value, bytes, stream));
}
