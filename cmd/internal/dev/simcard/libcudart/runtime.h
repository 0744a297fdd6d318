// What the files of the CUDA runtime share. build.sh makes each function that they leave out succeed and do nothing.
#pragma once
#include "driver.h"
#include "tracing.h"
#include <algorithm>
#include <cstring>
#include <cupti_runtime_cbid.h>
#include <driver_types.h>

#define API extern "C" __attribute__((visibility("default")))

inline thread_local int last_error;

// Keeps an error for cudaGetLastError. Not being ready is none.
inline int remember(int status)
{
	if (status != SUCCESS && status != NOT_READY)
		last_error = status;
	return status;
}

// Is the status of the driver's call, which CUPTI sees as the runtime's call of this versioned name.
#define AS(name, call) (Traced(Domain::Runtime, CUPTI_RUNTIME_TRACE_CBID_##name), remember(call))

template <typename T, typename Value> int give(T *out, Value value)
{
	*out = value;
	return SUCCESS;
}
