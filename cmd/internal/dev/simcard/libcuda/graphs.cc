// Capturing and launching graphs. A graph's nodes run one after another, even if they came from several streams.
#include "state.h"

static thread_local int thread_mode = GLOBAL;

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	std::swap(*mode, thread_mode);
	return SUCCESS;
}

// Says whether the thread may not make a "potentially unsafe" call now, and if so invalidates the captures that forbid
// it. The rule is in cuda.h, on cuThreadExchangeStreamCaptureMode.
bool is_forbidden_by_capture()
{
	bool is_forbidden = false;
	for (Graph *graph : state.open_captures) {
		bool is_own = pthread_equal(graph->thread, pthread_self());
		bool forbids = is_own ? graph->mode != RELAXED && thread_mode != RELAXED
				      : graph->mode == GLOBAL && thread_mode == GLOBAL;
		graph->is_invalidated |= forbids;
		is_forbidden |= forbids;
	}
	return is_forbidden;
}

BODY begin_capture(void *handle, int mode)
{
	Lock lock(state.lock);
	Stream &stream = stream_of(handle);
	if (stream.capture)
		return ILLEGAL_STATE;
	stream.capture = new Graph{is_created_stream(handle) ? mode : RELAXED, pthread_self(), &stream};
	state.open_captures.insert(stream.capture);
	return SUCCESS;
}

BODY end_capture(void *handle, void **captured)
{
	Lock lock(state.lock);
	Graph *graph = stream_of(handle).capture;
	if (!graph)
		return ILLEGAL_STATE;
	if (graph->origin != &stream_of(handle))
		return CAPTURE_UNMATCHED;
	if (graph->mode != RELAXED && !pthread_equal(graph->thread, pthread_self()))
		return CAPTURE_WRONG_THREAD;
	state.open_captures.erase(graph);
	for (Stream *stream : state.streams)
		if (stream->capture == graph)
			stream->capture = nullptr;
	if (is_created_stream(handle)) // Otherwise a test left the arguments out.
		*captured = graph->is_invalidated ? nullptr : (void *)((uintptr_t)graph | DESCRIBED);
	return graph->is_invalidated ? CAPTURE_INVALIDATED : SUCCESS;
}

int cuStreamGetCaptureInfo(void *handle, int *status, unsigned long long *id)
{
	enum { NONE, ACTIVE, INVALIDATED };
	Lock lock(state.lock);
	Graph *graph = stream_of(handle).capture;
	*status = !graph ? NONE : graph->is_invalidated ? INVALIDATED : ACTIVE;
	if (id)
		*id = (uintptr_t)graph;
	return SUCCESS;
}

static const std::vector<Work> &nodes_of(void *graph) { return ((Graph *)((uintptr_t)graph & ~DESCRIBED))->nodes; }

int cuGraphGetNodes(void *graph, void **nodes, size_t *count)
{
	*count = nodes_of(graph).size();
	return nodes ? NOT_SUPPORTED : SUCCESS;
}

// As with a kernel, a handle that is not a graph's is a duration.
BODY launch_graph(void *graph, void *stream)
{
	Call call(LAUNCH_NS);
	if (!((uintptr_t)graph & DESCRIBED))
		return launch(lasting("graph", graph), stream, call);
	return launch_together(nodes_of(graph).data(), nodes_of(graph).size(), stream, call);
}
