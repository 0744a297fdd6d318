#include "live.h"
#include <string.h>

enum { IDLE_WATTS = 110, WATTS_PER_SM_PCT = 5, MEMORY_BUSY_PCT = 30 };

static struct Card *shared_cards;

void live_describe(int card, char *line, size_t size)
{
	if (!shared_cards)
		shared_cards = map_cards();
	char uuid[] = "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
	for (char *digit = uuid; (digit = strchr(digit, 'x'));)
		*digit = '0' + uuid_byte(card) % 16;
	snprintf(line, size,
		 "card\tUUID=%s\tName=" CARD_NAME "\tPCIAddress=0000:%02x:00.0\tComputeCapability=9.0"
		 "\tMemoryTotalBytes=%ld\tMemoryBusyPct=%d\tPowerLimitW=700"
		 "\tTemperatureC=50\tMemoryTemperatureC=55\tSMClockMHz=1980\t",
		 uuid, pci_bus(card), card_bytes(), MEMORY_BUSY_PCT);
}

struct shares {
	double busy_pct, sm_pct, tensor_pct;
};

// Kernels on several streams can add up to more than the millisecond that they share.
static double pct_of_ms(int32_t ns) { return ns < MS ? 100.0 * ns / MS : 100; }

static struct shares shares_between(int card, int64_t from, int64_t to)
{
	struct shares sum = {0};
	int64_t count = to / MS - from / MS;
	for (int64_t ms = from / MS; ms < to / MS; ms++) {
		struct Usage usage = shared_cards[card].history[ms % HISTORY_MS];
		if (usage.ms != ms)
			continue;
		sum.busy_pct += pct_of_ms(usage.busy_ns);
		sum.sm_pct += pct_of_ms(usage.sm_ns);
		sum.tensor_pct += pct_of_ms(usage.tensor_ns);
	}
	return (struct shares){sum.busy_pct / count, sum.sm_pct / count, sum.tensor_pct / count};
}

// Utilization and power are averages over the last second (nvml.h).
static struct shares last_second(int card)
{
	int64_t time = now();
	return shares_between(card, time - SECOND, time);
}

int live_figure(int card, const char *field, double *figure)
{
	if (strcmp(field, "BusyPct") == 0)
		*figure = (int)(last_second(card).busy_pct + 0.5);
	else if (strcmp(field, "PowerW") == 0)
		*figure = IDLE_WATTS + WATTS_PER_SM_PCT * last_second(card).sm_pct;
	else if (strcmp(field, "MemoryUsedBytes") == 0)
		*figure = used_bytes(&shared_cards[card]);
	else
		return 0;
	return 1;
}

unsigned live_processes(int card, nvmlProcessInfo_t *list, unsigned room)
{
	unsigned count = 0;
	for (int i = 0; i < MAX_PROCESSES; i++) {
		struct Process process = shared_cards[card].processes[i];
		if (!is_alive(process.pid) || count++ >= room)
			continue;
		memset(&list[count - 1], 0xff, sizeof *list); // It is in no MIG instance.
		list[count - 1].pid = process.pid;
		list[count - 1].usedGpuMemory = process.bytes;
	}
	return count;
}

nvmlReturn_t live_metric(int card, nvmlGpmMetric_t *metric, int64_t from, int64_t to)
{
	if (metric->metricId == NVML_GPM_METRIC_SM_UTIL)
		metric->value = shares_between(card, from, to).sm_pct;
	else if (metric->metricId == NVML_GPM_METRIC_ANY_TENSOR_UTIL)
		metric->value = shares_between(card, from, to).tensor_pct;
	else
		return NVML_ERROR_NOT_SUPPORTED;
	return NVML_SUCCESS;
}
