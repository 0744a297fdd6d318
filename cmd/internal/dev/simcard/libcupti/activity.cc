// CUPTI's Activity API: which records are made, and their delivery in the client's buffers and on its clock.
#include "session.h"

// Without a clock from the client, times are CLOCK_REALTIME's.
static uint64_t read_client_clock(CUpti_TimestampCallbackFunc clock)
{
	timespec time;
	clock_gettime(CLOCK_REALTIME, &time);
	return clock ? clock() : time.tv_sec * SECOND + time.tv_nsec;
}

// Takes the quickest of several tries, since the thread can lose its core between the clocks.
static Moment read_clocks(CUpti_TimestampCallbackFunc clock)
{
	constexpr int TRIES = 20;
	Moment best{};
	int64_t least = INT64_MAX;
	for (int i = 0; i < TRIES; i++) {
		int64_t before = now();
		uint64_t client = read_client_clock(clock);
		int64_t took = now() - before;
		if (took < least) {
			least = took;
			best = {before + took / 2, client};
		}
	}
	return best;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock)
{
	Moment began = read_clocks(clock);
	std::lock_guard lock(session_lock);
	session.client_clock = clock;
	session.began = began;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
					   CUpti_BuffersCallbackCompleteFunc complete)
{
	std::lock_guard lock(session_lock);
	session.request_buffer = request;
	session.complete_buffer = complete;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
	std::lock_guard lock(session_lock);
	attach();
	if (!session.began.card)
		session.began = read_clocks(nullptr);
	session.kinds.emplace(kind, last_correlation);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
	std::lock_guard lock(session_lock);
	session.kinds.erase(kind);
	return CUPTI_SUCCESS;
}

static CUptiResult set_recorded(CallId call, bool is_recorded)
{
	std::lock_guard lock(session_lock);
	if (is_recorded)
		session.unrecorded_calls.erase(call);
	else
		session.unrecorded_calls.insert(call);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t on) { return set_recorded({Domain::Runtime, id}, on); }
CUptiResult cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) { return set_recorded({Domain::Driver, id}, on); }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t *, void *) { return CUPTI_SUCCESS; }

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped)
{
	*dropped = 0;
	return CUPTI_SUCCESS;
}

// Calls visit with whichever member of the record has a start and an end.
template <typename Visit> static void with_times(Record &record, Visit visit)
{
	switch (record.kind) {
	case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
		return visit(record.kernel);
	case CUPTI_ACTIVITY_KIND_MEMCPY:
		return visit(record.copy);
	case CUPTI_ACTIVITY_KIND_MEMSET:
		return visit(record.memset);
	case CUPTI_ACTIVITY_KIND_RUNTIME:
	case CUPTI_ACTIVITY_KIND_DRIVER:
		return visit(record.call);
	default:
		return;
	}
}

// The card's times go onto the client's clock by linear interpolation. Work that has not ended has no times, which
// cupti_activity.h writes as zeros.
static void convert_times(Record &record, Moment began, Moment flushed)
{
	double rate = double(flushed.client - began.client) / (flushed.card - began.card);
	auto convert = [&](int64_t time) { return flushed.client + int64_t((time - flushed.card) * rate); };
	with_times(record, [&](auto &activity) {
		bool has_ended = int64_t(activity.end) <= flushed.card;
		activity.start = has_ended ? convert(activity.start) : 0;
		activity.end = has_ended ? convert(activity.end) : 0;
	});
}

static bool has_ended(Buffer &buffer, int64_t time)
{
	bool all = true;
	for (Record &record : buffer)
		with_times(record, [&](auto &activity) { all &= int64_t(activity.end) <= time; });
	return all;
}

// Only a forced flush gives back a buffer with work in it that has not ended.
CUptiResult cuptiActivityFlushAll(uint32_t flags)
{
	std::unique_lock lock(session_lock);
	if (!session.complete_buffer)
		return CUPTI_ERROR_INVALID_OPERATION;
	Moment began = session.began, flushed = read_clocks(session.client_clock);
	std::vector<Buffer> due, later;
	for (Buffer &buffer : session.buffers) {
		bool is_due = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || has_ended(buffer, flushed.card);
		(is_due ? due : later).push_back(buffer);
	}
	session.buffers = later;
	auto complete = session.complete_buffer;
	lock.unlock();

	for (Buffer &buffer : due) {
		for (Record &record : buffer)
			convert_times(record, began, flushed);
		complete(nullptr, 0, (uint8_t *)buffer.records, buffer.bytes, buffer.count * sizeof(Record));
	}
	return CUPTI_SUCCESS;
}

// Every record takes the room of the largest kind.
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid_bytes, CUpti_Activity **record)
{
	uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : buffer;
	if (next >= buffer + valid_bytes)
		return CUPTI_ERROR_MAX_LIMIT_REACHED;
	*record = (CUpti_Activity *)next;
	return CUPTI_SUCCESS;
}
