// What the files of CUPTI share. build.sh makes each function that they leave out return "not supported".
#pragma once
#include "tracing.h"
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#pragma GCC visibility push(default)
#include <cupti.h>
#pragma GCC visibility pop

// Its times are the card's until it is delivered.
union Record {
	CUpti_ActivityKind kind;
	CUpti_ActivityKernel9 kernel;
	CUpti_ActivityMemcpy5 copy;
	CUpti_ActivityMemset4 memset;
	CUpti_ActivityAPI call;
	CUpti_ActivityExternalCorrelation external;
};

// Memory that the client has lent for records.
struct Buffer {
	Record *records;
	size_t bytes, count;
	Record *begin() { return records; }
	Record *end() { return records + count; }
	bool is_full() const { return (count + 1) * sizeof(Record) > bytes; }
};

// One moment, on the card's clock and on the client's.
struct Moment {
	int64_t card;
	uint64_t client;
};

using CallId = std::pair<Domain, uint32_t>;

// Everything that cuptiFinalize forgets.
struct Session {
	bool has_subscriber = false;
	CUpti_CallbackFunc callback = nullptr;
	void *callback_data = nullptr;
	std::set<Domain> called_back_domains;
	std::set<CallId> called_back_calls;

	// Each kind that is enabled, and the last call before it was. Work from earlier calls has no record.
	std::map<CUpti_ActivityKind, uint32_t> kinds;
	std::set<CallId> unrecorded_calls;
	std::vector<Buffer> buffers;
	CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
	CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
	CUpti_TimestampCallbackFunc client_clock = nullptr;
	Moment began = {};
};

// It is released for a client's callbacks and to give back its buffers, since the client may then call CUPTI.
inline std::mutex session_lock;
inline Session &session = *new Session();
inline uint32_t last_correlation;

// CUPTI attaches itself to the driver at its first use.
void attach();
void record_call(const ApiCall &call);
void record_work(const Work &work, const Execution &execution);
