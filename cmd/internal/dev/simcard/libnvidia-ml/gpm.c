// NVML's calls for GPU performance monitoring.
#include "devices.h"
#include <math.h>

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
