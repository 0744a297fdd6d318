// The host's side of a call: what it costs, how it waits, and what a tracer sees of it.
#include "state.h"
#include <sched.h>

static thread_local int64_t next_call_ends_at;
static thread_local int call_depth;
static thread_local ApiCall traced_call;

// The real driver spins by default, and sleeps under CU_CTX_SCHED_BLOCKING_SYNC.
static bool spins()
{
	static const bool spin = strcmp(getenv("SIMCARD_WAIT") ?: "", "spin") == 0;
	return spin;
}

// Even a sleep ends in a spin, since the kernel wakes a thread late.
static void wait_until(int64_t deadline, bool sleeps)
{
	constexpr int64_t LAST_SPIN_NS = 200000;
	int64_t wake = deadline - LAST_SPIN_NS;
	while (now() < wake) {
		timespec time{wake / SECOND, wake % SECOND};
		if (sleeps)
			clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, nullptr);
		else
			sched_yield();
	}
	while (now() < deadline) {
	}
}

Call::~Call() { wait_until(std::exchange(next_call_ends_at, 0) ?: ends_at, true); }

void simcardNextCallEndsAt(int64_t time) { next_call_ends_at = time; }

// Once a kernel has failed, every call returns its error for the rest of the process's life (cuda.h, on CUresult).
int sticky_error() { return state.error && now() >= state.failed_at ? state.error.load() : SUCCESS; }

int simcardStickyError() { return sticky_error(); }

bool is_done(const OpRef &op) { return !op || (op->end && op->end <= now()); }

int wait_for(const OpRef &op, bool must_sleep)
{
	constexpr int POLL_US = 500;
	if (is_done(op))
		return sticky_error();
	bool sleeps = must_sleep || !spins();
	while (!op->end) { // It is behind a collective that a peer has not reached.
		if (sleeps)
			usleep(POLL_US);
		else
			sched_yield();
	}
	wait_until(op->end, sleeps);
	return sticky_error();
}

void simcardSetTracer(const Tracer *tracer) { state.tracer = tracer; }

uint32_t current_correlation() { return traced_call.correlation; }

void simcardEnterCall(Domain domain, uint32_t id)
{
	static std::atomic<uint32_t> last_correlation;
	const Tracer *tracer = state.tracer;
	if (call_depth++ || !tracer)
		return;
	traced_call = {domain, id, ++last_correlation, now()};
	tracer->entered(traced_call);
}

void simcardLeaveCall()
{
	const Tracer *tracer = state.tracer;
	if (call_depth == 1) {
		if (tracer && traced_call.correlation) {
			traced_call.end = now();
			tracer->left(traced_call);
		}
		traced_call = {};
	}
	call_depth--;
}
