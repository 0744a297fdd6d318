// NVML's calls for a card's figures and Xids.
#include "devices.h"

#define RESERVED_BYTES (is_live ? 0 : 512ULL << 20)

static double counter(struct card *c, int which)
{
	static const char *rates[] = { "PowerW", "NVLinkTXMiBPerS", "NVLinkRXMiBPerS" };
	double elapsed = seconds() - c->counted_at;
	for (int i = 0; i < 3; i++)
		c->counters[i] += elapsed * number(c, rates[i]);
	c->counted_at += elapsed;
	return c->counters[which];
}

// Each round of sampling starts with a process list, so that is where changes are taken in.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list)
{
	load();
	CARD(c, device);
	unsigned room = *count, pid;
	FILE *file = fopen(text(c, "PIDFile"), "r");
	for (*count = 0; file && fscanf(file, "%u", &pid) == 1; ++*count)
		if (*count < room)
			list[*count] = (nvmlProcessInfo_t){ .pid = pid };
	if (file)
		fclose(file);
	if (is_live)
		*count = live_processes(c - devices, list, room);
	return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates)
{
	CARD(c, device);
	while (has(c, "hang"))
		pause();
	if (has(c, "crash"))
		abort();
	GIVE(rates, ((nvmlUtilization_t){ number(whole(c), "BusyPct"), number(whole(c), "MemoryBusyPct") }));
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
	CARD(c, device);
	count_reading();
	GIVE(milliwatts, number(whole(c), "PowerW") * 1000);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
	DISCRETE(c, device);
	GIVE(milliwatts, number(whole(c), "PowerLimitW") * 1000);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned *milliwatts)
{
	DISCRETE(c, device);
	GIVE(milliwatts, 700000);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules)
{
	CARD(c, device);
	GIVE(millijoules, counter(whole(c), 0) * 1000);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	DISCRETE(c, device);
	memory->total = number(c, "MemoryTotalBytes");
	memory->used = number(c, "MemoryUsedBytes") + RESERVED_BYTES;
	GIVE(&memory->free, memory->total - memory->used);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	DISCRETE(c, device);
	REQUIRE(memory->version == (sizeof *memory | 2 << 24), INVALID_ARGUMENT);
	memory->total = number(c, "MemoryTotalBytes");
	memory->reserved = RESERVED_BYTES;
	memory->used = number(c, "MemoryUsedBytes");
	GIVE(&memory->free, memory->total - memory->used - RESERVED_BYTES);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *degrees)
{
	CARD(c, device);
	REQUIRE(sensor == NVML_TEMPERATURE_GPU, INVALID_ARGUMENT);
	GIVE(degrees, number(whole(c), "TemperatureC"));
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *megahertz)
{
	CARD(c, device);
	REQUIRE(clock == NVML_CLOCK_SM, INVALID_ARGUMENT);
	GIVE(megahertz, number(whole(c), "SMClockMHz"));
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *megahertz)
{
	GIVE(megahertz, 1980);
}

static nvmlReturn_t clock_reasons(nvmlDevice_t device, unsigned long long *mask)
{
	CARD(c, device);
	GIVE(mask, number(whole(c), "ClockReasons"));
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *mask)
{
	return clock_reasons(device, mask);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *mask)
{
	return clock_reasons(device, mask);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t since,
					 unsigned long long *count)
{
	DISCRETE(c, device);
	REQUIRE(since == NVML_VOLATILE_ECC, INVALID_ARGUMENT);
	GIVE(count, number(whole(c), type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "ECCCorrected" : "ECCUncorrected"));
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
				       unsigned *pending, unsigned *failed)
{
	DISCRETE(c, device);
	*corrected = *failed = 0;
	*pending = strcmp(text(whole(c), "RemapPending"), "true") == 0;
	GIVE(uncorrected, number(whole(c), "RemappedRows"));
}

nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned *count)
{
	DISCRETE(c, device);
	GIVE(count, number(whole(c), "PCIeReplays"));
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t direction, unsigned *kib)
{
	DISCRETE(c, device);
	REQUIRE(!is_live, NOT_SUPPORTED);
	usleep(20000);
	GIVE(kib, number(whole(c), direction == NVML_PCIE_UTIL_TX_BYTES ? "PCIeTXMiBPerS" : "PCIeRXMiBPerS") * 1024);
}

static nvmlReturn_t field_value(struct card *c, nvmlFieldValue_t *v)
{
	REQUIRE(!has(c, "unified"), NOT_SUPPORTED);
	v->value.ullVal = ULLONG_MAX; // so that reading too much of it shows
	switch (v->fieldId) {
	case NVML_FI_DEV_MEMORY_TEMP:
		v->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		GIVE(&v->value.uiVal, number(c, "MemoryTemperatureC"));
	case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
	case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
		REQUIRE(!is_live, NOT_SUPPORTED);
		REQUIRE(v->scopeId == UINT_MAX, INVALID_ARGUMENT);
		v->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
		GIVE(&v->value.ullVal, counter(c, v->fieldId == NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX ? 1 : 2) * 1024);
	}
	return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
	CARD(c, device);
	for (int i = 0; i < count; i++)
		values[i].nvmlReturn = field_value(whole(c), &values[i]);
	return NVML_SUCCESS;
}

// Xids

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { GIVE(set, (nvmlEventSet_t)devices); }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set)
{
	CARD(c, device);
	REQUIRE(!c->parent && types == nvmlEventTypeXidCriticalError, INVALID_ARGUMENT);
	GIVE(&c->watched, 1);
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout)
{
	load();
	for (struct card *c = devices; c < devices + device_count; c++) {
		const char *xid = word(c, "Xids", c->xids_sent);
		if (!xid || !whole(c)->watched)
			continue;
		c->xids_sent++;
		*event = (nvmlEventData_t){
			(nvmlDevice_t)whole(c), nvmlEventTypeXidCriticalError, atoi(xid), UINT_MAX, UINT_MAX
		};
		if (c->parent)
			event->gpuInstanceId = number(c, "GPUInstance");
		return NVML_SUCCESS;
	}
	return NVML_ERROR_TIMEOUT;
}
