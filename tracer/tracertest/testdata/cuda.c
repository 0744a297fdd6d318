// A stand-in for libcuda.so.1, with one asynchronous device: launches queue
// work and return, block while the queue is full, and a synchronize waits for
// it to drain. A kernel's or a graph's handle is its device time in nanoseconds.
//
// A copy to the card from a null source is from pinned memory, and from any other it blocks, as from
// pageable memory. standInNextCallEndsAt makes a thread's next call last until a time, for replays.
//
// With -DSTEPPED every function starts with an instruction that a uprobe has
// to single-step; otherwise with one that the kernel emulates.
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { QUEUE_DEPTH = 1024, LAUNCH_NS = 5000, COPY_BYTES_PER_NS = 10, OUT_OF_MEMORY = 2 };
static const uint64_t device_bytes = 80ULL << 30;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t finishes[QUEUE_DEPTH], drained_at;
static uint64_t queued;
static atomic_int capturing;
static atomic_ulong last_handle;

static __thread int64_t next_call_ends_at;

void standInNextCallEndsAt(int64_t monotonic_ns) { next_call_ends_at = monotonic_ns; }

static int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Sleeps through most of a long wait, and spins through the rest.
static void wait_until(int64_t deadline)
{
	if (next_call_ends_at)
		deadline = next_call_ends_at;
	next_call_ends_at = 0;
	int64_t wake = deadline - 200000;
	while (now() < wake)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){wake / 1000000000, wake % 1000000000}, NULL);
	while (now() < deadline) {
	}
}

static int enqueue(int64_t device_ns)
{
	int64_t start = now(), room_at = 0;
	if (!capturing) {
		pthread_mutex_lock(&lock);
		int64_t *slot = &finishes[queued++ % QUEUE_DEPTH];
		room_at = *slot;
		*slot = drained_at = (drained_at > start ? drained_at : start) + device_ns;
		pthread_mutex_unlock(&lock);
	}
	wait_until(room_at > start + LAUNCH_NS ? room_at : start + LAUNCH_NS);
	return 0;
}

#define BODY __attribute__((used)) static int

BODY synchronize(void)
{
	pthread_mutex_lock(&lock);
	int64_t deadline = drained_at;
	pthread_mutex_unlock(&lock);
	wait_until(deadline);
	return 0;
}

BODY succeed(void) { return 0; }
BODY launch(int64_t kernel) { return enqueue(kernel); }
BODY launch_ex(void *config, int64_t kernel) { return enqueue(kernel); }
BODY copy_async(void *to, void *from, int64_t bytes) { return enqueue(bytes / COPY_BYTES_PER_NS); }
BODY copy_peer(void *to, void *to_context, void *from, void *from_context, int64_t bytes) { return copy_async(to, from, bytes); }
BODY copy(void *to, void *from, int64_t bytes) { return copy_async(to, from, bytes) || synchronize(); }
BODY copy_to_card(void *to, void *from, int64_t bytes) { return from ? copy(to, from, bytes) : copy_async(to, from, bytes); }
BODY queue_little(void) { return enqueue(0); }
BODY retain(uint64_t *handle, uint64_t address) { return (*handle = address) == 0; } // Here an address is its handle.
BODY begin_capture(void) { return ++capturing < 1; }
BODY end_capture(void) { return --capturing < 0; }

BODY allocate(uint64_t *handle, uint64_t bytes)
{
	if (bytes > device_bytes)
		return OUT_OF_MEMORY;
	*handle = ++last_handle << 20;
	return 0;
}

#ifdef STEPPED
#define ENTRY(body) "subq $8, %rsp\ncall " #body "\naddq $8, %rsp\nret"
#else
#define ENTRY(body) "pushq %rbp\npopq %rbp\njmp " #body
#endif
#define EXPORT(name, body) \
	__asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n.p2align 4\n" #name ":\n" ENTRY(body) \
		"\n.size " #name ", .-" #name "\n.popsection");
#define PTSZ(name, body) EXPORT(name, body) EXPORT(name##_ptsz, body)
#define PTDS(name, body) EXPORT(name, body) EXPORT(name##_ptds, body)

EXPORT(cuInit, succeed)
PTSZ(cuLaunchKernel, launch)
PTSZ(cuLaunchCooperativeKernel, launch)
PTSZ(cuLaunchKernelEx, launch_ex)
PTSZ(cuGraphLaunch, launch)
PTSZ(cuStreamBeginCapture_v2, begin_capture)
PTSZ(cuStreamEndCapture, end_capture)
PTSZ(cuStreamSynchronize, synchronize)
EXPORT(cuEventSynchronize, synchronize)
EXPORT(cuCtxSynchronize, synchronize)
EXPORT(cuCtxSynchronize_v2, synchronize)
PTDS(cuMemcpy, copy)
PTDS(cuMemcpyHtoD_v2, copy)
PTDS(cuMemcpyDtoH_v2, copy)
PTDS(cuMemcpyDtoD_v2, copy_async)
PTSZ(cuMemcpyAsync, copy_async)
PTSZ(cuMemcpyHtoDAsync_v2, copy_to_card)
PTSZ(cuMemcpyDtoHAsync_v2, copy) // As to pageable memory.
PTSZ(cuMemcpyDtoDAsync_v2, copy_async)
PTSZ(cuMemcpyPeerAsync, copy_peer)
PTSZ(cuMemcpy2DAsync_v2, queue_little)
PTSZ(cuMemcpyBatchAsync, queue_little)
PTDS(cuMemsetD8_v2, queue_little)
PTDS(cuMemsetD16_v2, queue_little)
PTDS(cuMemsetD32_v2, queue_little)
PTSZ(cuMemsetD8Async, queue_little)
PTSZ(cuMemsetD16Async, queue_little)
PTSZ(cuMemsetD32Async, queue_little)
EXPORT(cuMemRetainAllocationHandle, retain)
EXPORT(cuMemAlloc_v2, allocate)
EXPORT(cuMemAllocManaged, allocate)
EXPORT(cuMemHostAlloc, allocate)
PTSZ(cuMemAllocAsync, allocate)
PTSZ(cuMemAllocFromPoolAsync, allocate)
EXPORT(cuMemCreate, allocate)
EXPORT(cuMemFree_v2, succeed)
PTSZ(cuMemFreeAsync, succeed)
EXPORT(cuMemRelease, succeed)
