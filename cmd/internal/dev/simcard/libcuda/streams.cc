// Streams, and waiting for them.
#include "state.h"

static Stream *new_stream()
{
	constexpr uint32_t FIRST_ID = 7; // As in CUPTI's records
	context(current_card);
	return state.streams.emplace_back(new Stream{current_card, FIRST_ID + uint32_t(state.streams.size())});
}

bool is_created_stream(void *handle) { return std::count(state.streams.begin(), state.streams.end(), handle); }

// Any other handle means the default stream, so that a test can leave the argument out.
Stream &stream_of(void *handle)
{
	if (is_created_stream(handle))
		return *(Stream *)handle;
	Stream *&stream = state.default_streams[current_card];
	if (!stream)
		stream = new_stream();
	return *stream;
}

int cuStreamCreate(void **stream, unsigned)
{
	Lock lock(state.lock);
	*stream = new_stream();
	return SUCCESS;
}

// Captured work is not running, so asking after it is an error in any mode, and invalidates the capture
// (Programming Guide, "Prohibited and Unhandled Operations").
static bool may_ask_after(Stream &stream)
{
	if (stream.capture)
		stream.capture->is_invalidated = true;
	return !stream.capture && !is_forbidden_by_capture();
}

int cuStreamQuery(void *handle)
{
	Call call(QUERY_NS);
	Lock lock(state.lock);
	Stream &stream = stream_of(handle);
	if (!may_ask_after(stream))
		return CAPTURE_UNSUPPORTED;
	return sticky_error() ?: is_done(stream.last) ? SUCCESS : NOT_READY;
}

BODY synchronize_stream(void *handle)
{
	Call call(0);
	Lock lock(state.lock);
	Stream &stream = stream_of(handle);
	if (!may_ask_after(stream))
		return CAPTURE_UNSUPPORTED;
	OpRef last = stream.last;
	lock.unlock();
	return wait_for(last);
}

int synchronize_default_stream() { return synchronize_stream(nullptr); }

int synchronize_card(int card)
{
	std::vector<OpRef> lasts;
	Lock lock(state.lock);
	context(card);
	for (Stream *stream : state.streams)
		if (stream->card == card)
			lasts.push_back(stream->last);
	lock.unlock();
	for (const OpRef &last : lasts)
		wait_for(last);
	return sticky_error();
}

BODY synchronize_context()
{
	Call call(0);
	Lock lock(state.lock);
	for (Stream *stream : state.streams)
		if (stream->card == current_card && !may_ask_after(*stream))
			return CAPTURE_UNSUPPORTED;
	lock.unlock();
	return synchronize_card();
}
