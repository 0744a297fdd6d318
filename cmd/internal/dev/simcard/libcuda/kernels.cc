// Launches, and the modules that Triton and NVRTC load.
#include "state.h"

// CUPTI's callback ids
enum { TRACED_LAUNCH_KERNEL = 307, TRACED_LAUNCH_KERNEL_EX = 652 };

// Streams finish in any order, so the launch to wait for is the next to end, which need not be the oldest.
static void await_room(Lock &lock)
{
	auto end_of = [](const OpRef &op) { return op->end.load() ?: INT64_MAX; };
	if (state.queue.size() >= QUEUE_DEPTH)
		std::erase_if(state.queue, [&, time = now()](const OpRef &op) { return end_of(op) <= time; });
	if (state.queue.size() < QUEUE_DEPTH)
		return;
	OpRef next = std::ranges::min(state.queue, {}, end_of);
	lock.unlock();
	wait_for(next);
	lock.lock();
}

// The nodes take one place in the queue. A stream that is being captured only notes them.
int launch_together(const Work *nodes, size_t count, void *handle, const Call &call, OpRef *last)
{
	if (int error = sticky_error())
		return error;
	Lock lock(state.lock);
	Stream &stream = stream_of(handle);
	if (Graph *graph = stream.capture) {
		graph->nodes.insert(graph->nodes.end(), nodes, nodes + count);
		return graph->is_invalidated ? CAPTURE_INVALIDATED : SUCCESS;
	}
	await_room(lock);
	OpRef place;
	for (size_t i = 0; i < count; i++)
		place = enqueue(stream, nodes[i], call.ends_at);
	if (place)
		state.queue.push_back(place);
	advance();
	if (last)
		*last = place;
	return SUCCESS;
}

int launch(const Work &work, void *stream, const Call &call, OpRef *launched)
{
	return launch_together(&work, 1, stream, call, launched);
}

static const Work *described(void *function)
{
	return (uintptr_t)function & DESCRIBED ? (const Work *)((uintptr_t)function & ~DESCRIBED) : nullptr;
}

static int launch_function(void *function, Size grid, Size block, void *stream)
{
	// The variable is read once, and makes each launch wait for its kernel (Programming Guide, "Environment Variables").
	static const bool blocks = strcmp(getenv("CUDA_LAUNCH_BLOCKING") ?: "", "1") == 0;
	Call call(LAUNCH_NS);
	const Work *work = described(function);
	OpRef op;
	int error;
	if (!work)
		error = launch(lasting("kernel", function), stream, call, &op);
	else if (work->kind == Kind::Marker) // It is from a module, and has only a name.
		error = launch(ordinary_kernel(work->name, grid, block), stream, call, &op);
	else
		error = launch(*work, stream, call, &op);
	return error ?: blocks ? wait_for(op) : SUCCESS;
}

BODY launch_plain(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
		  unsigned block_y, unsigned block_z, unsigned, void *stream)
{
	Traced traced(Domain::Driver, TRACED_LAUNCH_KERNEL);
	return launch_function(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, stream);
}

BODY launch_configured(const LaunchConfig *given, void *function)
{
	Traced traced(Domain::Driver, TRACED_LAUNCH_KERNEL_EX);
	LaunchConfig config = given ? *given : LaunchConfig{};
	return launch_function(function, config.grid, config.block, config.stream);
}

// A module's code is never read.
static int load_module(void **module)
{
	*module = &state;
	return SUCCESS;
}

API int cuModuleLoad(void **module, const char *) { return load_module(module); }
API int cuModuleLoadData(void **module, const void *) { return load_module(module); }
API int cuModuleLoadDataEx(void **module, const void *) { return load_module(module); }
API int cuModuleUnload(void *) { return SUCCESS; }
API int cuFuncSetAttribute(void *, int, int) { return SUCCESS; }
API int cuFuncSetCacheConfig(void *, int) { return SUCCESS; }

// NVRTC asks for the driver's private tables, to reach its cache, and compiles without them.
API int cuGetExportTable(const void **, const void *) { return NOT_SUPPORTED; }

API int cuModuleGetFunction(void **function, void *, const char *name)
{
	*function = function_of(*new Work{.name = strdup(name)});
	return SUCCESS;
}

API int cuFuncGetAttribute(int *value, int attribute, void *)
{
	enum { MAX_THREADS_PER_BLOCK = 0, NUM_REGS = 4 };
	*value = attribute == MAX_THREADS_PER_BLOCK ? 1024 : attribute == NUM_REGS ? 32 : 0;
	return SUCCESS;
}
