// NVML's calls for identity, topology and MIG.
#include "devices.h"

static int is_split(const struct card *c) { return c + 1 < devices + device_count && c[1].parent == c; }

static nvmlReturn_t copy(char *to, unsigned size, const char *from)
{
	return snprintf(to, size, "%s", from) < (int)size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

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
