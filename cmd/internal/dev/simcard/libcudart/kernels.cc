// Gives each of PyTorch's own kernels a duration, from its name and its number of threads.
#include "runtime.h"
#include <mutex>
#include <unordered_map>
#include <vector>

static thread_local std::vector<cudaLaunchConfig_t> configurations;
static std::mutex names_lock;

// By each kernel's address on the host. Libraries register theirs as they load.
static auto &names()
{
	static auto &all = *new std::unordered_map<const void *, const char *>;
	return all;
}

API void **__cudaRegisterFatBinary(void *binary) { return (void **)binary; }

API void __cudaRegisterFunction(void **, const void *function, char *, const char *name)
{
	std::lock_guard lock(names_lock);
	names()[function] = name;
}

static const char *name_of(const void *function)
{
	std::lock_guard lock(names_lock);
	auto found = names().find(function);
	return found == names().end() ? "unknown" : found->second;
}

// nvcc turns kernel<<<...>>>() into a push, a pop and cudaLaunchKernel.
API unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
{
	configurations.push_back({grid, block, shared_bytes, stream});
	return SUCCESS;
}

API int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream)
{
	*grid = configurations.back().gridDim;
	*block = configurations.back().blockDim;
	*shared_bytes = configurations.back().dynamicSmemBytes;
	*stream = configurations.back().stream;
	configurations.pop_back();
	return SUCCESS;
}

// torch.cuda._sleep(cycles) takes exactly that long and looks like healthy work, so that a test can plant GPU time.
// A negative number plants a fault: the kernel fails with that error.
static Work planted(int64_t cycles)
{
	constexpr double CYCLES_PER_NS = 1.98;
	return {
		.kind = Kind::Kernel,
		.name = "spin_kernel",
		.ns = int64_t(std::max<int64_t>(cycles, 0) / CYCLES_PER_NS),
		.sm_share = 1,
		.uses_tensor_cores = true,
		.error = cycles < 0 ? int(-cycles) : SUCCESS,
	};
}

// fill_() is the one kernel that really runs, on small tensors, since DDP and others read back what it wrote.
static std::function<void()> effect_of(const char *name, void **args)
{
	constexpr int MOST_FILLED = 4096;
	constexpr char FUNCTOR[] = "FillFunctorI";
	const char *functor = strstr(name, FUNCTOR);
	if (!functor || !strstr(name, "vectorized_elementwise"))
		return nullptr;
	int count = *(int *)args[0];
	if (count > MOST_FILLED)
		return nullptr;
	char type = functor[strlen(FUNCTOR)]; // As C++ mangles it
	size_t width = strchr("ld", type) ? 8 : strchr("if", type) ? 4 : strchr("bha", type) ? 1 : 2;
	uint64_t value = 0;
	memcpy(&value, args[1], width);
	return [=, tensor = *(char **)args[2]] {
		for (int i = 0; i < count; i++)
			memcpy(tensor + i * width, &value, width);
	};
}

// In some kernels a thread handles many elements.
static double ns_per_thread(const char *name)
{
	constexpr double FOREACH = 0.6, ATTENTION = 1.5;
	if (strstr(name, "multi_tensor_apply"))
		return FOREACH;
	return strstr(name, "flash") || strstr(name, "fmha") ? ATTENTION : ELEMENTWISE_NS_PER_THREAD;
}

static int launch(const void *function, dim3 grid, dim3 block, void **args, void *stream)
{
	const char *name = name_of(function);
	if (strstr(name, "spin_kernel"))
		return launch_kernel(planted(*(int64_t *)args[0]), stream);
	Work work = ordinary_kernel(name, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, ns_per_thread(name));
	work.effect = effect_of(name, args);
	return launch_kernel(work, stream);
}

API int cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **args, size_t, void *stream)
{
	return AS(cudaLaunchKernel_v7000, launch(function, grid, block, args, stream));
}

API int cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **args)
{
	return AS(cudaLaunchKernelExC_v11060,
		  launch(function, config->gridDim, config->blockDim, args, config->stream));
}

API int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { return give(blocks, 4); }

API int cudaFuncGetAttributes(cudaFuncAttributes *attributes)
{
	*attributes = {};
	attributes->maxThreadsPerBlock = 1024;
	attributes->ptxVersion = attributes->binaryVersion = 90;
	return SUCCESS;
}
