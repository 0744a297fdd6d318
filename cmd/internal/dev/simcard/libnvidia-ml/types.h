// The part of nvml.h that the card needs, so that it builds without NVIDIA's headers.
#pragma once
#include <stddef.h>

// With NVIDIA's header, the compiler checks every function against it.
#ifdef WITH_NVIDIA_HEADER
#include <nvml.h>
#else
typedef enum {
	NVML_SUCCESS = 0,
	NVML_ERROR_UNINITIALIZED = 1,
	NVML_ERROR_INVALID_ARGUMENT = 2,
	NVML_ERROR_NOT_SUPPORTED = 3,
	NVML_ERROR_NO_PERMISSION = 4,
	NVML_ERROR_NOT_FOUND = 6,
	NVML_ERROR_INSUFFICIENT_SIZE = 7,
	NVML_ERROR_TIMEOUT = 10,
	NVML_ERROR_GPU_IS_LOST = 15,
	NVML_ERROR_UNKNOWN = 999,
} nvmlReturn_t;
enum {
	NVML_GPM_METRIC_SM_UTIL = 2, NVML_GPM_METRIC_SM_OCCUPANCY = 3, NVML_GPM_METRIC_ANY_TENSOR_UTIL = 5,
	NVML_GPM_METRIC_DRAM_BW_UTIL = 10, NVML_GPM_METRIC_PCIE_TX_PER_SEC = 20, NVML_GPM_METRIC_PCIE_RX_PER_SEC = 21,
	NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC = 60, NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC = 61,
	NVML_FI_DEV_MEMORY_TEMP = 82,
	NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX = 138, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX = 139,
	NVML_VALUE_TYPE_UNSIGNED_INT = 1, NVML_VALUE_TYPE_UNSIGNED_LONG_LONG = 3,
	NVML_CLOCK_SM = 1, NVML_TEMPERATURE_GPU = 0, NVML_PCIE_UTIL_TX_BYTES = 0,
	NVML_MEMORY_ERROR_TYPE_CORRECTED = 0, NVML_VOLATILE_ECC = 0, nvmlEventTypeXidCriticalError = 8,
	NVML_NVLINK_DEVICE_TYPE_GPU = 0, NVML_NVLINK_DEVICE_TYPE_SWITCH = 2,
};
typedef unsigned nvmlClockType_t, nvmlTemperatureSensors_t, nvmlPcieUtilCounter_t, nvmlMemoryErrorType_t,
	nvmlEccCounterType_t, nvmlEnableState_t, nvmlIntNvLinkDeviceType_t;
typedef void *nvmlDevice_t, *nvmlGpmSample_t, *nvmlEventSet_t;
typedef struct { unsigned gpu, memory; } nvmlUtilization_t;
typedef struct { unsigned long long total, free, used; } nvmlMemory_t;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } nvmlMemory_v2_t;
typedef struct { unsigned pid; unsigned long long usedGpuMemory; unsigned instances[2]; } nvmlProcessInfo_t;
typedef struct { char legacy[16]; unsigned domain, bus, device, ids[2]; char busId[32]; } nvmlPciInfo_t;
typedef struct {
	unsigned version;
	unsigned char clusterUuid[16];
	unsigned status, cliqueId;
	unsigned char state;
	unsigned healthMask;
} nvmlGpuFabricInfoV_t;
typedef struct {
	unsigned fieldId, scopeId;
	long long times[2];
	unsigned valueType, nvmlReturn;
	union { unsigned uiVal; unsigned long long ullVal; } value;
} nvmlFieldValue_t;
typedef struct {
	nvmlDevice_t device;
	unsigned long long eventType, eventData;
	unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;
typedef struct { unsigned version, isSupportedDevice; } nvmlGpmSupport_t;
typedef struct { unsigned metricId; nvmlReturn_t nvmlReturn; double value; char *labels[3]; } nvmlGpmMetric_t;
typedef struct {
	unsigned version, numMetrics;
	nvmlGpmSample_t sample1, sample2;
	nvmlGpmMetric_t metrics[];
} nvmlGpmMetricsGet_t;
#endif

_Static_assert(sizeof(nvmlProcessInfo_t) == 24 && sizeof(nvmlMemory_v2_t) == 40, "sizes");
_Static_assert(sizeof(nvmlFieldValue_t) == 40, "sizes");
_Static_assert(sizeof(nvmlGpmMetric_t) == 40 && offsetof(nvmlGpmMetricsGet_t, metrics) == 24, "GPM layout");
