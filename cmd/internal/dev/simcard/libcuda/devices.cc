// Cards, their contexts and their attributes.
#include "state.h"

// A context takes memory before the job has allocated any.
constexpr int64_t CONTEXT_BYTES = 500 << 20;

// The first call that needs a card makes the process's context on it.
Process &context(int card)
{
	if (!state.cards)
		state.cards = map_cards();
	if (state.contexts[card])
		return *state.contexts[card];
	for (Process &process : state.cards[card].processes) {
		int32_t was = process.pid;
		if (is_alive(was) || !__sync_bool_compare_and_swap(&process.pid, was, getpid()))
			continue;
		process.bytes = CONTEXT_BYTES;
		return *(state.contexts[card] = &process);
	}
	errno = EUSERS;
	die("simcard: making a context");
	__builtin_unreachable();
}

// A forked child starts afresh. The real driver refuses to work in one, but the probes' tests need its calls.
__attribute__((constructor)) static void reset_in_children()
{
	pthread_atfork(nullptr, nullptr, [] {
		if (state.timeline >= 0)
			close(state.timeline);
		new (&state) State();
	});
}

BODY initialize() { return SUCCESS; }

int simcardSelect(int card)
{
	if (card < 0 || card >= card_count())
		return INVALID_DEVICE;
	current_card = card;
	return SUCCESS;
}

template <typename T, typename Value> static int give(T *out, Value value)
{
	*out = value;
	return SUCCESS;
}

// A CUcontext is the address of its card's place in the state.
API int cuDevicePrimaryCtxRetain(Process ***handle, int card) { return give(handle, &state.contexts[card]); }
API int cuCtxGetCurrent(Process ***handle) { return give(handle, &state.contexts[current_card]); }
API int cuCtxSetCurrent(Process **handle) { return handle ? give(&current_card, handle - state.contexts) : SUCCESS; }
int cuCtxGetDevice(int *card) { return give(card, current_card); }
API int cuCtxGetLimit(size_t *value, int) { return give(value, 0); }
API int cuCtxSetLimit(int, size_t) { return SUCCESS; }
API int cuDriverGetVersion(int *version) { return give(version, CUDA_RELEASE); }
API int cuDeviceGetCount(int *count) { return give(count, card_count()); }
API int cuDeviceGet(int *device, int card) { return card < card_count() ? give(device, card) : INVALID_DEVICE; }

API int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *is_active)
{
	Lock lock(state.lock);
	*flags = 0;
	return give(is_active, state.contexts[card] != nullptr);
}

// These are an H100's. Any other attribute is 0.
int cuDeviceGetAttribute(int *value, int attribute, int)
{
	constexpr std::pair<int, int> ATTRIBUTES[] = {
		{1, 1024},        // MAX_THREADS_PER_BLOCK
		{5, INT32_MAX},   // MAX_GRID_DIM_X
		{8, 48 << 10},    // MAX_SHARED_MEMORY_PER_BLOCK
		{10, 32},         // WARP_SIZE
		{12, 65536},      // MAX_REGISTERS_PER_BLOCK
		{13, 1980000},    // CLOCK_RATE
		{16, SM_COUNT},   // MULTIPROCESSOR_COUNT
		{36, 2619000},    // MEMORY_CLOCK_RATE
		{37, 5120},       // GLOBAL_MEMORY_BUS_WIDTH
		{75, 9},          // COMPUTE_CAPABILITY_MAJOR
		{81, 228 << 10},  // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
		{97, 227 << 10},  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
		{102, 1},         // VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
	};
	for (auto [known, its_value] : ATTRIBUTES)
		if (known == attribute)
			return give(value, its_value);
	return give(value, 0);
}

// The words are the runtime's, since jobs and profilers match them.
int cuGetErrorString(int error, const char **text)
{
	constexpr std::pair<int, const char *> TEXTS[] = {
		{SUCCESS, "no error"},
		{INVALID_VALUE, "invalid argument"},
		{OUT_OF_MEMORY, "out of memory"},
		{INVALID_DEVICE, "invalid device ordinal"},
		{INVALID_HANDLE, "invalid resource handle"},
		{NOT_READY, "device not ready"},
		{ILLEGAL_ADDRESS, "an illegal memory access was encountered"},
		{DEVICE_ASSERT, "device-side assert triggered"},
		{LAUNCH_FAILED, "unspecified launch failure"},
		{NOT_SUPPORTED, "operation not supported"},
		{CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"},
		{CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"},
		{CAPTURE_MERGE, "operation would result in a merge of separate capture sequences"},
		{CAPTURE_UNMATCHED, "capture was not ended in the same stream as it began"},
		{CAPTURE_ISOLATION, "dependency created on uncaptured work in another stream"},
		{CAPTURE_WRONG_THREAD, "attempt to terminate a thread-local capture sequence from another thread"},
		{CAPTURED_EVENT, "operation not permitted on an event last recorded in a capturing stream"},
	};
	for (auto [known, its_text] : TEXTS)
		if (known == error)
			return give(text, its_text);
	return give(text, "unknown error");
}
