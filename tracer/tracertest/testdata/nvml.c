// A stand-in for libnvidia-ml.so.1. Its cards come from the file that
// STANDIN_NVML_CARDS names, which nvml.go writes.
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// With NVIDIA's header, the compiler checks every function below against it.
#ifdef WITH_NVIDIA_HEADER
#include <nvml.h>
#else
typedef enum {
	NVML_SUCCESS = 0,
	NVML_ERROR_UNINITIALIZED = 1,
	NVML_ERROR_INVALID_ARGUMENT = 2,
	NVML_ERROR_NOT_SUPPORTED = 3,
	NVML_ERROR_NO_PERMISSION = 4,
	NVML_ERROR_INSUFFICIENT_SIZE = 7,
	NVML_ERROR_GPU_IS_LOST = 15,
	NVML_ERROR_UNKNOWN = 999,
} nvmlReturn_t;
enum { NVML_GPM_METRIC_SM_UTIL = 2, NVML_GPM_METRIC_SM_OCCUPANCY = 3,
       NVML_GPM_METRIC_ANY_TENSOR_UTIL = 5, NVML_GPM_METRIC_DRAM_BW_UTIL = 10 };
typedef void *nvmlDevice_t, *nvmlGpmSample_t;
typedef struct { unsigned gpu, memory; } nvmlUtilization_t;
typedef struct { unsigned long long total, free, used; } nvmlMemory_t;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } nvmlMemory_v2_t;
typedef struct { unsigned pid; unsigned long long bytes; unsigned instances[2]; } nvmlProcessInfo_t;
typedef struct { unsigned version, isSupportedDevice; } nvmlGpmSupport_t;
typedef struct { unsigned metricId; nvmlReturn_t nvmlReturn; double value; char *labels[3]; } nvmlGpmMetric_t;
typedef struct {
	unsigned version, numMetrics;
	nvmlGpmSample_t sample1, sample2;
	nvmlGpmMetric_t metrics[];
} nvmlGpmMetricsGet_t;
#endif

_Static_assert(sizeof(nvmlProcessInfo_t) == 24 && sizeof(nvmlMemory_v2_t) == 40, "sizes");
_Static_assert(sizeof(nvmlGpmMetric_t) == 40 && offsetof(nvmlGpmMetricsGet_t, metrics) == 24, "GPM layout");

#define RESERVED_BYTES (512ULL << 20)

struct card {
	char uuid[96], name[96], pid_file[4096], fault[32];
	double busy, sm, occupancy, tensor, dram, power, limit;
	unsigned long long used, total;
	int healthy_samples, snapshots;
};

struct snapshot {
	struct card *card;
	double seconds;
};

static struct card cards[16];
static unsigned card_count;

// A card's first GPM snapshot only opens a window. Each later one starts a sample.
static int has(const struct card *c, const char *fault)
{
	return strcmp(c->fault, fault) == 0 && (!c->healthy_samples || c->snapshots > c->healthy_samples + 1);
}

// CARD starts every function that takes a device.
#define CARD(c, device) \
	struct card *c = (struct card *)(device); \
	if (has(c, "lost")) \
		return NVML_ERROR_GPU_IS_LOST

static nvmlReturn_t copy(char *to, unsigned size, const char *from)
{
	return snprintf(to, size, "%s", from) < (int)size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlInit_v2(void)
{
	const char *path = getenv("STANDIN_NVML_CARDS");
	FILE *file = path ? fopen(path, "r") : NULL;
	if (!file)
		return NVML_ERROR_UNINITIALIZED;
	for (card_count = 0; card_count < sizeof cards / sizeof *cards; card_count++) {
		struct card *c = &cards[card_count];
		if (fscanf(file, " %95[^\t] %95[^\t] %4095[^\t] %31s %d %lf %lf %lf %lf %lf %lf %lf %llu %llu",
			   c->uuid, c->name, c->pid_file, c->fault, &c->healthy_samples, &c->busy, &c->sm,
			   &c->occupancy, &c->tensor, &c->dram, &c->power, &c->limit, &c->used, &c->total) != 14)
			break;
	}
	fclose(file);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
	return copy(version, size, "595.00");
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = card_count;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
	if (index >= card_count)
		return NVML_ERROR_INVALID_ARGUMENT;
	CARD(c, &cards[index]);
	if (has(c, "forbidden"))
		return NVML_ERROR_NO_PERMISSION;
	*device = (nvmlDevice_t)c;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
	CARD(c, device);
	return copy(uuid, size, c->uuid);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size)
{
	CARD(c, device);
	return copy(name, size, c->name);
}

// A split card still answers every query below, with figures for the whole card.
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
	CARD(c, device);
	*current = *pending = has(c, "mig");
	return has(c, "no-gpm") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list)
{
	CARD(c, device);
	unsigned room = *count, pid;
	FILE *file = fopen(c->pid_file, "r");
	for (*count = 0; file && fscanf(file, "%u", &pid) == 1; ++*count)
		if (*count < room)
			list[*count] = (nvmlProcessInfo_t){ .pid = pid };
	if (file)
		fclose(file);
	return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates)
{
	CARD(c, device);
	while (has(c, "hang"))
		pause();
	if (has(c, "crash"))
		abort();
	*rates = (nvmlUtilization_t){ .gpu = c->busy, .memory = 1 };
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
	CARD(c, device);
	*milliwatts = c->power * 1000;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
	CARD(c, device);
	*milliwatts = c->limit * 1000;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	CARD(c, device);
	*memory = (nvmlMemory_t){ .total = c->total, .used = c->used + RESERVED_BYTES };
	memory->free = memory->total - memory->used;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	CARD(c, device);
	if (memory->version != (sizeof *memory | 2 << 24))
		return NVML_ERROR_INVALID_ARGUMENT;
	memory->total = c->total;
	memory->reserved = RESERVED_BYTES;
	memory->used = c->used;
	memory->free = c->total - c->used - RESERVED_BYTES;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support)
{
	CARD(c, device);
	support->isSupportedDevice = !has(c, "no-gpm");
	return support->version == 1 ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample)
{
	*sample = calloc(1, sizeof(struct snapshot));
	return *sample ? NVML_SUCCESS : NVML_ERROR_UNKNOWN;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample)
{
	CARD(c, device);
	if (has(c, "no-gpm"))
		return NVML_ERROR_NOT_SUPPORTED;
	c->snapshots++;
	if (has(c, "lost"))
		return NVML_ERROR_GPU_IS_LOST;
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	*(struct snapshot *)sample = (struct snapshot){ c, now.tv_sec + now.tv_nsec / 1e9 };
	return NVML_SUCCESS;
}

static nvmlReturn_t gpm_metric(const struct card *c, unsigned id, double *value)
{
	switch (id) {
	case NVML_GPM_METRIC_SM_UTIL:
		*value = has(c, "nan") ? NAN : c->sm;
		return NVML_SUCCESS;
	case NVML_GPM_METRIC_SM_OCCUPANCY:
		*value = c->occupancy;
		return NVML_SUCCESS;
	case NVML_GPM_METRIC_ANY_TENSOR_UTIL:
		*value = has(c, "metric-error") ? 0 : c->tensor;
		return has(c, "metric-error") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
	case NVML_GPM_METRIC_DRAM_BW_UTIL:
		*value = c->dram;
		return NVML_SUCCESS;
	}
	return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query)
{
	struct snapshot *older = (struct snapshot *)query->sample1, *newer = (struct snapshot *)query->sample2;
	if (query->version != 1 || !older->card || older->card != newer->card || newer->seconds - older->seconds <= 0.1)
		return NVML_ERROR_INVALID_ARGUMENT;
	if (has(newer->card, "gpm-error"))
		return NVML_ERROR_UNKNOWN;
	for (nvmlGpmMetric_t *m = query->metrics; m < query->metrics + query->numMetrics; m++)
		m->nvmlReturn = gpm_metric(newer->card, m->metricId, &m->value);
	return NVML_SUCCESS;
}
