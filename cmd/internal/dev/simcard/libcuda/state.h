// What the files of libcuda share.
#pragma once
#include "driver.h"
#include "exports.h"
#include "tracing.h"
#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <semaphore.h>
#include <set>
#include <string>
#include <utility>
#include <vector>

// What calls cost the host, from public reports.
constexpr int64_t LAUNCH_NS = 5000, RECORD_NS = 2500, QUERY_NS = 1000, ELAPSED_NS = 5000, MAPPING_NS = 150000;

// A launch blocks while this many are unfinished. NVIDIA does not document the number, which is from public reports.
constexpr int QUEUE_DEPTH = 1024;

// A piece of work on a stream.
struct Op {
	Work work;
	int64_t launched;
	uint32_t correlation;
	std::shared_ptr<Op> after; // An op on another stream that it waits for
	Rendezvous rendezvous;
	int64_t booked_until = 0;
	std::atomic<int64_t> end = 0; // 0 until it is known
};
using OpRef = std::shared_ptr<Op>;

enum CaptureMode { GLOBAL, THREAD_LOCAL, RELAXED };

struct Graph {
	int mode;
	pthread_t thread;
	struct Stream *origin;
	bool is_invalidated = false;
	std::vector<Work> nodes;
};

struct Stream {
	int card;
	uint32_t id;
	std::deque<OpRef> unscheduled;
	OpRef last;
	int64_t free_at = 0;
	Graph *capture = nullptr;
};

struct Event {
	int card;
	unsigned flags;
	OpRef record;
	Graph *capture = nullptr;
};

// Memory on a card, which a handle from cuMemCreate stands for.
struct Allocation {
	size_t bytes;
	int card; // HOST for pinned memory
	int references = 1;
};
constexpr int HOST = -1;

// A range of addresses. Only those from cuMemMap have a handle.
struct Block {
	size_t bytes;
	int card;
	Allocation *handle = nullptr;
};

struct State {
	std::mutex lock; // For everything below, and for what it points to
	Card *cards = nullptr;
	Process *contexts[MAX_CARDS] = {};

	std::vector<Stream *> streams;
	Stream *default_streams[MAX_CARDS] = {};
	std::set<Event *> events;
	std::set<Graph *> open_captures;
	std::vector<OpRef> queue; // Launches that may be unfinished

	std::map<char *, Block> blocks;
	std::set<Allocation *> handles;

	std::atomic<int> error = 0; // Of the first kernel to fail
	std::atomic<int64_t> failed_at = INT64_MAX;

	int timeline = -1;
	std::string unwritten;

	bool has_peer_watcher = false, is_watching_peers = false;
	sem_t peers_awaited;
	std::atomic<const Tracer *> tracer = nullptr;
};

// It is never destroyed, because PyTorch calls in while the process exits.
inline State &state = *new State();
inline thread_local int current_card;
using Lock = std::unique_lock<std::mutex>;

// The work of a handle that is a duration.
inline Work lasting(const char *name, void *handle)
{
	return {.kind = Kind::Kernel, .name = name, .ns = (int64_t)handle, .sm_share = 1};
}

// A Call lasts for at least its cost, whatever the simulation does in that time.
struct Call {
	explicit Call(int64_t cost) : ends_at(now() + cost) {}
	~Call();
	const int64_t ends_at;
};

uint32_t current_correlation();
int sticky_error();
bool is_done(const OpRef &op);

// These take the lock themselves.
int wait_for(const OpRef &op, bool must_sleep = false);
int launch(const Work &work, void *stream, const Call &call, OpRef *launched = nullptr);
int launch_together(const Work *nodes, size_t count, void *stream, const Call &call, OpRef *last = nullptr);
int synchronize_card(int card = current_card);
int synchronize_default_stream();
Block block_at(const void *address); // Its size is 0 for pageable memory.

// The caller of these holds the lock.
Process &context(int card);
Stream &stream_of(void *handle);
bool is_created_stream(void *handle);
OpRef enqueue(Stream &stream, const Work &work, int64_t launched, OpRef after = nullptr);
void advance();
void book_usage(int card, Op &op, int64_t from, int64_t to);
void add_to_timeline(int card, const Op &op, int64_t start);
void write_timeline();
bool is_forbidden_by_capture();
