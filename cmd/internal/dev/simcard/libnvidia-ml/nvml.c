// NVML. Its cards are scripted by the file that $STANDIN_NVML_CARDS names, which tracertest writes and may replace at
// any time. Without that they are the cards of $SIMCARD_DIR, and their figures come from what ran on them.
#include "live.h"
#include "types.h"
#include <math.h>
#include <string.h>

#define RESERVED_BYTES (is_live ? 0 : 512ULL << 20)
#define MAX_DEVICES 32

struct card {
	char line[4096];
	struct card *parent;
	// counters are energy, NVLink TX and NVLink RX, as of counted_at.
	double counters[3], counted_at;
	int watched, xids_sent;
};

static struct card devices[MAX_DEVICES], *cards[MAX_DEVICES];
static unsigned device_count, listed_count;
static int is_live;

static double seconds(void) { return (double)now() / SECOND; }

// A field that the card lacks is empty. The text is valid until the next call.
static char *text(const struct card *c, const char *field)
{
	static __thread char value[sizeof c->line];
	char key[64];
	snprintf(key, sizeof key, "\t%s=", field);
	const char *found = strstr(c->line, key), *start = found ? found + strlen(key) : "";
	snprintf(value, sizeof value, "%.*s", (int)strcspn(start, "\t"), start);
	return value;
}

static double number(const struct card *c, const char *field)
{
	double figure;
	return is_live && live_figure(c - devices, field, &figure) ? figure : atof(text(c, field));
}

static char *word(const struct card *c, const char *field, unsigned n)
{
	char *found = strtok(text(c, field), " ");
	while (found && n--)
		found = strtok(NULL, " ");
	return found;
}

static struct card *whole(struct card *c) { return c->parent ? c->parent : c; }
static int has(struct card *c, const char *fault) { return strcmp(text(whole(c), "Fault"), fault) == 0; }
static int is_split(const struct card *c) { return c + 1 < devices + device_count && c[1].parent == c; }

static double counter(struct card *c, int which)
{
	static const char *rates[] = { "PowerW", "NVLinkTXMiBPerS", "NVLinkRXMiBPerS" };
	double elapsed = seconds() - c->counted_at;
	for (int i = 0; i < 3; i++)
		c->counters[i] += elapsed * number(c, rates[i]);
	c->counted_at += elapsed;
	return c->counters[which];
}

static nvmlReturn_t load_live(void)
{
	if (is_live)
		return NVML_SUCCESS;
	device_count = listed_count = card_count();
	for (unsigned i = 0; i < listed_count; i++) {
		cards[i] = &devices[i];
		live_describe(i, devices[i].line, sizeof devices[i].line);
	}
	is_live = 1;
	return NVML_SUCCESS;
}

static nvmlReturn_t load(void)
{
	const char *path = getenv("STANDIN_NVML_CARDS");
	if (!path && !is_alone())
		return load_live();
	FILE *file = path ? fopen(path, "r") : NULL;
	if (!file)
		return NVML_ERROR_UNINITIALIZED;
	struct card *c = devices;
	for (listed_count = 0; c < devices + MAX_DEVICES && fgets(c->line, sizeof c->line, file); c++)
		if (strncmp(c->line, "card", 4) == 0)
			cards[listed_count++] = c;
		else
			c->parent = cards[listed_count - 1];
	device_count = c - devices;
	fclose(file);
	return NVML_SUCCESS;
}

#define REQUIRE(condition, error) \
	if (!(condition)) \
		return NVML_ERROR_##error
// CARD starts every function that takes a device.
#define CARD(c, device) \
	struct card *c = (struct card *)(device); \
	REQUIRE(!has(c, "lost"), GPU_IS_LOST)
// DISCRETE also starts those that a GB10 lacks.
#define DISCRETE(c, device) \
	CARD(c, device); \
	REQUIRE(!has(c, "unified"), NOT_SUPPORTED)
#define GIVE(out, value) return *(out) = (value), NVML_SUCCESS

static nvmlReturn_t copy(char *to, unsigned size, const char *from)
{
	return snprintf(to, size, "%s", from) < (int)size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

// Identity and topology

nvmlReturn_t nvmlInit_v2(void) { return load(); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) { GIVE(version, CUDA_RELEASE); }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { GIVE(count, listed_count); }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
	return copy(version, size, is_live ? "575.57" : "595.00");
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
	REQUIRE(index < listed_count, INVALID_ARGUMENT);
	CARD(c, cards[index]);
	REQUIRE(!has(c, "forbidden"), NO_PERMISSION);
	while (has(c, "stuck"))
		pause();
	GIVE(device, (nvmlDevice_t)c);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
	CARD(c, device);
	return copy(uuid, size, text(c, "UUID"));
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size)
{
	CARD(c, device);
	return copy(name, size, text(c, "Name"));
}

// Minors run the other way from indices, since they need not agree.
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor)
{
	CARD(c, device);
	for (*minor = 0; cards[listed_count - 1 - *minor] != whole(c);)
		++*minor;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
	CARD(c, device);
	sscanf(text(c, "ComputeCapability"), "%d.%d", major, minor);
	return NVML_SUCCESS;
}

static nvmlReturn_t pci_info(const char *address, nvmlPciInfo_t *pci)
{
	if (sscanf(address, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device) != 3)
		pci->domain = pci->bus = pci->device = UINT_MAX;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	CARD(c, device);
	return pci_info(text(whole(c), "PCIAddress"), pci);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device)
{
	nvmlPciInfo_t wanted, found;
	pci_info(address, &wanted);
	for (unsigned i = 0; i < listed_count; i++) {
		pci_info(text(cards[i], "PCIAddress"), &found);
		if (found.domain == wanted.domain && found.bus == wanted.bus && found.device == wanted.device)
			GIVE(device, (nvmlDevice_t)cards[i]);
	}
	return NVML_ERROR_NOT_FOUND;
}

#define LINK(peer, device, link) \
	CARD(c, device); \
	const char *peer = word(c, "NVLinks", link); \
	REQUIRE(peer, NOT_SUPPORTED)

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state)
{
	LINK(peer, device, link);
	GIVE(state, 1);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type)
{
	LINK(peer, device, link);
	GIVE(type, strcmp(peer, "switch") ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci)
{
	LINK(peer, device, link);
	return pci_info(peer, pci);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info)
{
	CARD(c, device);
	REQUIRE(info->version == (36 | 2 << 24), INVALID_ARGUMENT);
	info->state = number(c, "FabricState");
	info->cliqueId = number(c, "FabricClique");
	const char *domain = text(c, "FabricDomain");
	for (int i = 0; i < 16 && domain[2 * i]; i++)
		sscanf(domain + 2 * i, "%2hhx", &info->clusterUuid[i]);
	return NVML_SUCCESS;
}

// MIG. A split card still answers every query, with figures for the whole card.

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
	DISCRETE(c, device);
	GIVE(current, *pending = is_split(c));
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) { GIVE(count, 7); }

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance)
{
	CARD(c, device);
	REQUIRE(c + 1 + index < devices + device_count && c[1 + index].parent == c, NOT_FOUND);
	GIVE(instance, (nvmlDevice_t)&c[1 + index]);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id)
{
	CARD(c, device);
	GIVE(id, number(c, "GPUInstance"));
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id)
{
	CARD(c, device);
	GIVE(id, number(c, "ComputeInstance"));
}

// Figures. Each round of sampling starts with a process list, so that is where changes are taken in.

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

// count_reading adds a byte to the file that $STANDIN_NVML_READINGS names, so that a job can wait for its samples.
static void count_reading(void)
{
	const char *path = getenv("STANDIN_NVML_READINGS");
	FILE *file = path ? fopen(path, "a") : NULL;
	if (file) {
		fputc('.', file);
		fclose(file);
	}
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

// GPM

struct snapshot {
	struct card *card;
	double seconds;
};

static int has_gpm(struct card *c) { return !has(c, "no-gpm") && !has(c, "unified"); }

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support)
{
	CARD(c, device);
	REQUIRE(support->version == 1, INVALID_ARGUMENT);
	GIVE(&support->isSupportedDevice, has_gpm(c));
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) { GIVE(sample, calloc(1, sizeof(struct snapshot))); }

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample)
{
	free(sample);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample)
{
	CARD(c, device);
	REQUIRE(has_gpm(c), NOT_SUPPORTED);
	GIVE((struct snapshot *)sample, ((struct snapshot){ whole(c), seconds() }));
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample)
{
	CARD(c, device);
	count_reading();
	for (struct card *part = c + 1; part < devices + device_count && part->parent == c; part++)
		if (number(part, "GPUInstance") == instance)
			GIVE((struct snapshot *)sample, ((struct snapshot){ part, seconds() }));
	return NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t gpm_metric(struct card *c, unsigned id, double *value)
{
	switch (id) {
	case NVML_GPM_METRIC_SM_UTIL:
		GIVE(value, has(c, "nan") ? NAN : number(c, "SMActivePct"));
	case NVML_GPM_METRIC_SM_OCCUPANCY:
		GIVE(value, number(c, "SMOccupancyPct"));
	case NVML_GPM_METRIC_ANY_TENSOR_UTIL:
		*value = 0;
		REQUIRE(!has(c, "metric-error"), NOT_SUPPORTED);
		GIVE(value, number(c, "TensorActivePct"));
	case NVML_GPM_METRIC_DRAM_BW_UTIL:
		GIVE(value, number(c, "DRAMActivePct"));
	case NVML_GPM_METRIC_PCIE_TX_PER_SEC:
		GIVE(value, number(whole(c), "PCIeTXMiBPerS"));
	case NVML_GPM_METRIC_PCIE_RX_PER_SEC:
		GIVE(value, number(whole(c), "PCIeRXMiBPerS"));
	case NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC:
		GIVE(value, number(whole(c), "NVLinkTXMiBPerS"));
	case NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC:
		GIVE(value, number(whole(c), "NVLinkRXMiBPerS"));
	}
	return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query)
{
	struct snapshot *older = (struct snapshot *)query->sample1, *newer = (struct snapshot *)query->sample2;
	REQUIRE(query->version == 1 && older->card && older->card == newer->card, INVALID_ARGUMENT);
	REQUIRE(newer->seconds - older->seconds > 0.1, INVALID_ARGUMENT);
	REQUIRE(!has(newer->card, "gpm-error"), UNKNOWN);
	int64_t from = older->seconds * SECOND, to = newer->seconds * SECOND;
	for (nvmlGpmMetric_t *m = query->metrics; m < query->metrics + query->numMetrics; m++)
		if (is_live)
			m->nvmlReturn = live_metric(newer->card - devices, m, from, to);
		else
			m->nvmlReturn = gpm_metric(newer->card, m->metricId, &m->value);
	return NVML_SUCCESS;
}
