// Gives each op its start and end. Nothing runs: an op is done when the clock has passed its end.
//
// A stream runs its ops in order. Streams overlap freely, and never slow each other down.
#include "state.h"

OpRef enqueue(Stream &stream, const Work &work, int64_t launched, OpRef after)
{
	auto op = std::make_shared<Op>();
	op->work = work;
	op->launched = std::max(launched, now());
	op->correlation = current_correlation();
	op->after = after;
	if (work.meet_peers)
		op->rendezvous = work.meet_peers();
	stream.unscheduled.push_back(op);
	return stream.last = op;
}

static void run(Stream &stream, Op &op, int64_t start, int64_t end)
{
	if (op.work.effect)
		op.work.effect();
	if (op.work.error && end < state.failed_at) {
		state.failed_at = end;
		state.error = op.work.error;
	}
	book_usage(stream.card, op, start, end);
	op.end = end;
	add_to_timeline(stream.card, op, start);
	if (const Tracer *tracer = state.tracer)
		tracer->scheduled(op.work, {stream.card, stream.id, op.correlation, start, end});
}

// Returns false if the op waits for something whose own time is not known yet.
static bool schedule(Stream &stream, Op &op)
{
	int64_t start = std::max(op.launched, stream.free_at);
	if (op.after) {
		if (!op.after->end)
			return false;
		start = std::max(start, op.after->end.load());
		op.after.reset();
	}
	if (op.work.kind == Kind::Marker || start >= state.failed_at) { // Nothing runs after a kernel has failed.
		op.end = start;
		return true;
	}
	// A collective's kernel starts at once, and keeps the card busy while it waits for its peers.
	int64_t all_arrived = op.rendezvous ? op.rendezvous(start) : start;
	if (!all_arrived) {
		book_usage(stream.card, op, start, now());
		return false;
	}
	run(stream, op, start, all_arrived + op.work.ns);
	return true;
}

// Returns whether any op is left.
static bool schedule_all()
{
	bool moved, blocked;
	do {
		moved = blocked = false;
		for (Stream *stream : state.streams) {
			auto &ops = stream->unscheduled;
			while (!ops.empty() && schedule(*stream, *ops.front())) {
				stream->free_at = ops.front()->end;
				ops.pop_front();
				moved = true;
			}
			blocked |= !ops.empty();
		}
	} while (moved && blocked);
	write_timeline();
	return blocked;
}

// A card goes on when its peers arrive, whatever its host is doing.
static void *watch_peers(void *)
{
	constexpr int POLL_US = 300;
	for (;;) {
		sem_wait(&state.peers_awaited);
		for (bool blocked = true; blocked;) {
			usleep(POLL_US);
			Lock lock(state.lock);
			blocked = state.is_watching_peers = schedule_all();
		}
	}
}

void advance()
{
	if (!schedule_all() || std::exchange(state.is_watching_peers, true))
		return;
	if (!std::exchange(state.has_peer_watcher, true)) {
		pthread_t thread;
		sem_init(&state.peers_awaited, 0, 0);
		if (pthread_create(&thread, nullptr, watch_peers, nullptr))
			die("simcard: starting a thread");
	}
	sem_post(&state.peers_awaited);
}
