// Streams, events and graphs, which are the driver's under other names.
#include "runtime.h"

API int cudaDeviceSynchronize() { return AS(cudaDeviceSynchronize_v3020, cuCtxSynchronize()); }

API int cudaStreamCreate(void **stream) { return cuStreamCreate(stream, 0); }
API int cudaStreamCreateWithFlags(void **stream, unsigned flags) { return cuStreamCreate(stream, flags); }
API int cudaStreamCreateWithPriority(void **stream, unsigned flags) { return cuStreamCreate(stream, flags); }
API int cudaStreamGetPriority(void *, int *priority) { return give(priority, 0); }
API int cudaStreamQuery(void *stream) { return AS(cudaStreamQuery_v3020, cuStreamQuery(stream)); }
API int cudaStreamSynchronize(void *stream) { return AS(cudaStreamSynchronize_v3020, cuStreamSynchronize(stream)); }

API int cudaStreamWaitEvent(void *stream, void *event, unsigned flags)
{
	return AS(cudaStreamWaitEvent_v3020, cuStreamWaitEvent(stream, event, flags));
}

API int cudaEventCreate(void **event) { return cuEventCreate(event, 0); }
API int cudaEventCreateWithFlags(void **event, unsigned flags) { return cuEventCreate(event, flags); }
API int cudaEventDestroy(void *event) { return remember(cuEventDestroy_v2(event)); }
API int cudaEventRecord(void *event, void *stream) { return AS(cudaEventRecord_v3020, cuEventRecord(event, stream)); }
API int cudaEventQuery(void *event) { return AS(cudaEventQuery_v3020, cuEventQuery(event)); }
API int cudaEventSynchronize(void *event) { return AS(cudaEventSynchronize_v3020, cuEventSynchronize(event)); }

API int cudaEventRecordWithFlags(void *event, void *stream)
{
	return AS(cudaEventRecordWithFlags_v11010, cuEventRecord(event, stream));
}

API int cudaEventElapsedTime(float *ms, void *from, void *to)
{
	return AS(cudaEventElapsedTime_v3020, cuEventElapsedTime(ms, from, to));
}

API int cudaThreadExchangeStreamCaptureMode(int *mode) { return cuThreadExchangeStreamCaptureMode(mode); }

API int cudaStreamBeginCapture(void *stream, int mode)
{
	return AS(cudaStreamBeginCapture_v10000, cuStreamBeginCapture_v2(stream, mode));
}

API int cudaStreamEndCapture(void *stream, void **graph)
{
	return AS(cudaStreamEndCapture_v10000, cuStreamEndCapture(stream, graph));
}

API int cudaStreamIsCapturing(void *stream, int *status)
{
	return AS(cudaStreamIsCapturing_v10000, cuStreamGetCaptureInfo(stream, status, nullptr));
}

API int cudaStreamGetCaptureInfo_v2(void *stream, int *status, unsigned long long *id)
{
	return cuStreamGetCaptureInfo(stream, status, id);
}

API int cudaGraphGetNodes(void *graph, void **nodes, size_t *count) { return cuGraphGetNodes(graph, nodes, count); }
API int cudaGraphInstantiate(void **executable, void *graph) { return give(executable, graph); }
API int cudaGraphInstantiateWithFlags(void **executable, void *graph) { return give(executable, graph); }
API int cudaGraphLaunch(void *graph, void *stream) { return AS(cudaGraphLaunch_v10000, cuGraphLaunch(graph, stream)); }
