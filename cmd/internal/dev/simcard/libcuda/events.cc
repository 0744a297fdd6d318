// Events. The rules are those of cuda.h's "Event Management".
#include "state.h"

enum { BLOCKING_SYNC = 1, DISABLE_TIMING = 2 };

static Event *event_of(void *handle) { return state.events.count((Event *)handle) ? (Event *)handle : nullptr; }

int cuEventCreate(void **handle, unsigned flags)
{
	Lock lock(state.lock);
	context(current_card);
	*handle = *state.events.insert(new Event{current_card, flags}).first;
	return SUCCESS;
}

int cuEventDestroy_v2(void *handle)
{
	Lock lock(state.lock);
	if (!state.events.erase((Event *)handle))
		return INVALID_HANDLE;
	delete (Event *)handle;
	return SUCCESS;
}

// An event and its stream must be of one context.
int cuEventRecord(void *handle, void *stream_handle)
{
	Call call(RECORD_NS);
	Lock lock(state.lock);
	Event *event = event_of(handle);
	Stream &stream = stream_of(stream_handle);
	if (!event || event->card != stream.card)
		return INVALID_HANDLE;
	event->capture = stream.capture;
	event->record = stream.capture ? nullptr : enqueue(stream, {}, call.ends_at);
	advance();
	return sticky_error();
}

// A stream that waits for a captured event joins its capture. A capturing one may wait for nothing outside its own,
// unless the wait is flagged as external (the Programming Guide, "Prohibited and Unhandled Operations").
int cuStreamWaitEvent(void *stream_handle, void *handle, unsigned flags)
{
	enum { EXTERNAL = 1 };
	Lock lock(state.lock);
	Event *event = event_of(handle);
	Stream &stream = stream_of(stream_handle);
	if (!event)
		return INVALID_HANDLE;
	bool is_captured = state.open_captures.count(event->capture);
	bool is_outside = is_captured ? event->capture != stream.capture : event->record != nullptr;
	if (stream.capture && is_outside) {
		if (flags & EXTERNAL)
			return sticky_error();
		stream.capture->is_invalidated = true;
		return is_captured ? CAPTURE_MERGE : CAPTURE_ISOLATION;
	}
	if (is_captured)
		stream.capture = event->capture;
	else if (event->record)
		enqueue(stream, {}, now(), event->record);
	advance();
	return sticky_error();
}

static int why_not_ask_after(Event &event)
{
	if (!event.capture)
		return is_forbidden_by_capture() ? CAPTURE_UNSUPPORTED : sticky_error();
	if (state.open_captures.count(event.capture))
		event.capture->is_invalidated = true;
	return CAPTURED_EVENT;
}

// An event that was never recorded is complete.
int cuEventQuery(void *handle)
{
	Call call(QUERY_NS);
	Lock lock(state.lock);
	Event *event = event_of(handle);
	if (!event)
		return INVALID_HANDLE;
	return why_not_ask_after(*event) ?: is_done(event->record) ? SUCCESS : NOT_READY;
}

BODY synchronize_event(void *handle)
{
	Call call(0);
	Lock lock(state.lock);
	Event *event = event_of(handle);
	if (!event) { // A test left the argument out.
		lock.unlock();
		return synchronize_default_stream();
	}
	if (int error = why_not_ask_after(*event))
		return error;
	Event awaited = *event;
	lock.unlock();
	return wait_for(awaited.record, awaited.flags & BLOCKING_SYNC);
}

int cuEventElapsedTime(float *ms, void *from_handle, void *to_handle)
{
	Call call(ELAPSED_NS);
	Lock lock(state.lock);
	Event *from = event_of(from_handle), *to = event_of(to_handle);
	if (!from || !to || from->card != to->card)
		return INVALID_HANDLE;
	if (from->capture || to->capture)
		return INVALID_VALUE;
	if (!from->record || !to->record || (from->flags | to->flags) & DISABLE_TIMING)
		return INVALID_HANDLE;
	if (!is_done(from->record) || !is_done(to->record))
		return NOT_READY;
	*ms = double(to->record->end - from->record->end) / MS;
	return sticky_error();
}
