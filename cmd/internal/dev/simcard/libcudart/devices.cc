// Cards, errors and versions.
#include "runtime.h"
#include <dlfcn.h>

API int cudaGetDeviceCount(int *count) { return give(count, card_count()); }
API int cudaGetDevice(int *card) { return AS(cudaGetDevice_v3020, cuCtxGetDevice(card)); }
API int cudaSetDevice(int card) { return remember(simcardSelect(card)); }
API int cudaDriverGetVersion(int *version) { return give(version, CUDA_RELEASE); }
API int cudaRuntimeGetVersion(int *version) { return give(version, CUDA_RELEASE); }
API int cudaDeviceCanAccessPeer(int *can, int, int) { return give(can, 0); }
API int cudaDeviceGetAttribute(int *value, int which, int card) { return cuDeviceGetAttribute(value, which, card); }
API int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return give(least, 0) ?: give(greatest, -5); }

API int cudaDeviceGetPCIBusId(char *id, int size, int card)
{
	snprintf(id, size, "0000:%02x:00.0", pci_bus(card));
	return SUCCESS;
}

API int cudaGetDeviceProperties_v2(cudaDeviceProp *p, int card)
{
	*p = {};
	strcpy(p->name, CARD_NAME);
	memset(p->uuid.bytes, uuid_byte(card), sizeof p->uuid.bytes);
	p->pciBusID = pci_bus(card);
	p->totalGlobalMem = card_bytes();
	p->major = 9;
	p->multiProcessorCount = SM_COUNT;
	p->warpSize = 32;
	p->maxThreadsPerBlock = p->maxThreadsDim[0] = p->maxThreadsDim[1] = 1024;
	p->maxThreadsDim[2] = 64;
	p->maxGridSize[0] = INT32_MAX;
	p->maxGridSize[1] = p->maxGridSize[2] = 65535;
	p->maxThreadsPerMultiProcessor = 2048;
	p->maxBlocksPerMultiProcessor = 32;
	p->regsPerBlock = p->regsPerMultiprocessor = 65536;
	p->sharedMemPerBlock = 48 << 10;
	p->sharedMemPerBlockOptin = 227 << 10;
	p->sharedMemPerMultiprocessor = 228 << 10;
	p->l2CacheSize = 50 << 20;
	return SUCCESS;
}

// Reading an error clears it, unless it is sticky.
API int cudaPeekAtLastError() { return simcardStickyError() ?: last_error; }

API int cudaGetLastError()
{
	int error = simcardStickyError() ?: last_error;
	last_error = SUCCESS;
	return error;
}

API const char *cudaGetErrorString(int error)
{
	const char *text;
	cuGetErrorString(error, &text);
	return text;
}

API const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }

// PyTorch insists on finding functions that it may never call.
static int find_in_driver(const char *name, void **function, int *status)
{
	static void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	*function = dlsym(driver, name) ?: (void *)+[]() -> int { return NOT_SUPPORTED; };
	return status ? give(status, cudaDriverEntryPointSuccess) : SUCCESS;
}

API int cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long, int *status)
{
	return find_in_driver(name, function, status);
}

API int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long, int *status)
{
	return find_in_driver(name, function, status);
}
