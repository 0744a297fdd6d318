// The first versions of two functions, which PyTorch still calls. nvml.h would rename them, so they are kept apart.
int nvmlInit_v2(void);

int nvmlInit(void) { return nvmlInit_v2(); }

// PyTorch asks only in order to name other processes when it runs out of memory.
int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, void *list)
{
	*count = 0;
	return 0;
}
