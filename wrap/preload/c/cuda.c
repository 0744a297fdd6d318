// Times the calls in which PyTorch waits for CUDA, and counts its launches. docs/steps.md has the rules.
//
// Each replacement gives the real function its arguments, and gives back its result.
#include "python.h"
#include <time.h>

// These are cudaMemcpyKind's and cudaMemoryType's.
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, UNREGISTERED = 0 };
// An asynchronous copy that takes BLOCKED_NS has waited. A synchronize that follows one within SAME_COPY_NS is its own.
enum { BLOCKED_NS = 100000, SAME_COPY_NS = 20000, SAME_SEARCH_NS = 10000000 };

static int (*real_pointer_attributes)(void *attributes, word pointer);
static struct {
	void *thread;
	word source;
	int64_t ended;
} last_upload;

int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

// A call that takes microseconds is too short for a stack sample to place. So now and then, Python is asked to run
// note_line as soon as it next looks for signals, which is when the function that it has called returns.
static PyObject *note_line;

static int call_note_line(void *total)
{
	PyObject *result = PyObject_CallFunction(note_line, "i", (int)(word)total);
	Py_DecRef(result);
	// Only the job's own exceptions, as from its signal handlers, come out of it.
	return result ? 0 : -1;
}

void sample_line(enum total of)
{
	// Samples come further and further apart. Some calls are then passed over, so that any is as likely as the next.
	enum { GAP_NS_PER_SAMPLE = 500000, MOST_PASSED = 61 };
	static struct {
		int64_t taken, next_at, to_pass;
	} all[TOTALS];
	int64_t time = now();
	if (time < all[of].next_at || all[of].to_pass-- > 0)
		return;
	all[of].next_at = time + ++all[of].taken * GAP_NS_PER_SAMPLE;
	all[of].to_pass = time % MOST_PASSED;
	// Python runs such calls on its main thread.
	if (syscall(SYS_gettid) == getpid() && Py_IsInitialized())
		Py_AddPendingCall(call_note_line, (void *)(word)of);
}

static void waited(enum total total, int64_t began)
{
	int64_t ended = now();
	add_to_total(total, ended - began);
	add_wait(began, ended);
}

static void synchronized(enum total total, int64_t began)
{
	add_to_total(SYNCHRONIZES, 1);
	waited(total, began);
	sample_line(total);
}

static bool is_pageable(word pointer)
{
	// cudaPointerAttributes begins with the type, and grows from one release to the next.
	int attributes[64];
	return real_pointer_attributes && !real_pointer_attributes(attributes, pointer) && attributes[0] == UNREGISTERED;
}

static int (*real_copy)(word, word, word, int, word);
static int copy(word to, word from, word bytes, int kind, word stream)
{
	if (kind != HOST_TO_DEVICE && kind != DEVICE_TO_HOST)
		return real_copy(to, from, bytes, kind, stream);
	int64_t began = now();
	int error = real_copy(to, from, bytes, kind, stream);
	if (error)
		return error;
	// A copy of pinned memory blocks only as a launch does, when the queue is full.
	if (now() - began >= BLOCKED_NS && is_pageable(kind == HOST_TO_DEVICE ? from : to))
		waited(kind == HOST_TO_DEVICE ? PAGEABLE_COPY_NS : SYNCHRONIZE_NS, began);
	if (kind == HOST_TO_DEVICE) {
		last_upload.thread = __builtin_thread_pointer();
		last_upload.source = from;
		last_upload.ended = now();
	}
	return error;
}

// This is how PyTorch ends a blocking copy, an item() and a nonzero().
static int (*real_stream_synchronize)(word);
static int stream_synchronize(word stream)
{
	int64_t began = now();
	bool ends_upload = last_upload.thread == __builtin_thread_pointer() && began - last_upload.ended < SAME_COPY_NS;
	word source = last_upload.source;
	int error = real_stream_synchronize(stream);
	if (ends_upload && !error)
		synchronized(is_pageable(source) ? PAGEABLE_COPY_NS : PINNED_COPY_NS, began);
	else
		synchronized(SYNCHRONIZE_NS, began);
	return error;
}

// REPLACE defines a function that calls the real one, and then runs a statement.
#define REPLACE(name, parameters, arguments, before, after) \
	static int (*real_##name) parameters; \
	static int name parameters \
	{ \
		before; \
		int error = real_##name arguments; \
		after; \
		return error; \
	}
#define TIME(name, parameters, arguments, after) REPLACE(name, parameters, arguments, int64_t began = now(), after)

TIME(device_synchronize, (void), (), synchronized(SYNCHRONIZE_NS, began))
TIME(event_synchronize, (word a), (a), synchronized(SYNCHRONIZE_NS, began))
// A free waits for the card, and an allocation only for the driver.
TIME(free_memory, (word a), (a), waited(ALLOCATOR_NS, began))
TIME(allocate_memory, (word a, word b), (a, b), add_to_total(ALLOCATOR_NS, now() - began))

// cuDNN's front end, which libtorch_cuda includes, runs each algorithm that it tries twice. It waits for the device
// after the first run, and for an event after the second. Either alone is some other wait, such as DDP's for its timers.
static int64_t last_warm_up, last_trial;
static enum total search_if_soon_after(int64_t earlier, int64_t began)
{
	return began - earlier < SAME_SEARCH_NS ? SEARCH_NS : SYNCHRONIZE_NS;
}
TIME(finish_warm_up, (void), (),
     (synchronized(search_if_soon_after(last_trial, began), began), last_warm_up = now()))
static int (*real_finish_trial)(word);
static int finish_trial(word event)
{
	int64_t began = now();
	int error = real_finish_trial(event);
	enum total total = search_if_soon_after(last_warm_up, began);
	synchronized(total, began);
	if (total == SEARCH_NS)
		last_trial = now();
	return error;
}
// Its older interface tries them all in one call.
#define TIME_SEARCH(name) \
	TIME(name, \
	     (word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, word m), \
	     (a, b, c, d, e, f, g, h, i, j, k, l, m), waited(SEARCH_NS, began))
TIME_SEARCH(search_forward)
TIME_SEARCH(search_backward_data)
TIME_SEARCH(search_backward_filter)

// Each dim3 takes two words.
#define COUNT_LAUNCH(name) \
	REPLACE(name, (word a, word b, word c, word d, word e, word f, word g, word h), (a, b, c, d, e, f, g, h), , \
		add_to_total(LAUNCHES, 1))
COUNT_LAUNCH(launch)
COUNT_LAUNCH(launch_from_cuda_13)

// time_cuda_calls(note_line, *mark_numbers) says whether it could. It cannot if PyTorch has its own copy of CUDA's runtime.
static PyObject *time_cuda_calls(PyObject *self, PyObject *arguments)
{
	int *n = mark_numbers;
	if (!PyArg_ParseTuple(arguments, "Oiiiiiiiii", &note_line, n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7, n + 8))
		return NULL;
	Py_IncRef(note_line);
	struct import of_kernels[] = {
		IMPORT("cudaStreamSynchronize", stream_synchronize),
		IMPORT("cudaDeviceSynchronize", finish_warm_up),
		IMPORT("cudaEventSynchronize", finish_trial),
		IMPORT("cudaMemcpyAsync", copy),
		IMPORT("cudaLaunchKernel", launch),
		IMPORT("__cudaLaunchKernel", launch_from_cuda_13),
		IMPORT("cudnnFindConvolutionForwardAlgorithmEx", search_forward),
		IMPORT("cudnnFindConvolutionBackwardDataAlgorithmEx", search_backward_data),
		IMPORT("cudnnFindConvolutionBackwardFilterAlgorithmEx", search_backward_filter),
		{"cudaPointerGetAttributes", (void **)&real_pointer_attributes},
	};
	struct import of_others[] = {
		IMPORT("cudaStreamSynchronize", stream_synchronize),
		IMPORT("cudaDeviceSynchronize", device_synchronize),
		IMPORT("cudaEventSynchronize", event_synchronize),
		IMPORT("cudaMalloc", allocate_memory),
		IMPORT("cudaFree", free_memory),
	};
	redirect_imports("libtorch_cuda.so", of_kernels, COUNT(of_kernels));
	redirect_imports("libc10_cuda.so", of_others, COUNT(of_others));
	redirect_imports("libtorch_python.so", of_others, COUNT(of_others));
	count_matrix_products();
	return Py_BuildValue("i", of_kernels[0].is_redirected);
}

PyMethodDef time_cuda_calls_method = {"time_cuda_calls", time_cuda_calls, METH_VARARGS, NULL};
