// Records what ran: in $SIMCARD_DIR/timeline-PID for tests, and in the card's history for NVML.
#include "state.h"

void add_to_timeline(int card, const Op &op, int64_t start)
{
	if (is_alone())
		return;
	char line[160];
	snprintf(line, sizeof line, "%ld %ld %ld %d %.60s\n", op.launched, start, op.end.load(), card, op.work.name);
	state.unwritten += line;
}

// Nothing stays in a buffer after a call, so a process that is killed leaves its whole timeline.
void write_timeline()
{
	if (state.unwritten.empty())
		return;
	if (state.timeline < 0)
		state.timeline = open_shared(("timeline-" + std::to_string(getpid())).c_str(), O_WRONLY | O_APPEND);
	if (write(state.timeline, state.unwritten.data(), state.unwritten.size()) < 0)
		die("simcard: writing the timeline");
	state.unwritten.clear();
}

// Only kernels make a card busy (nvml.h, on nvmlUtilization_t).
void book_usage(int card, Op &op, int64_t from, int64_t to)
{
	constexpr double TENSOR_SHARE = 0.7; // Of the time for which a matrix product's SMs are active
	from = std::max(from, op.booked_until);
	to = std::min(to, now() + 60 * SECOND); // The history is a ring, in which later work would replace the present.
	if (op.work.kind != Kind::Kernel || from >= to || is_alone())
		return;
	op.booked_until = to;
	for (int64_t ms = from / MS; ms * MS < to; ms++) {
		Usage &usage = state.cards[card].history[ms % HISTORY_MS];
		if (usage.ms > ms)
			continue;
		if (usage.ms != ms)
			usage = {ms};
		int64_t ns = std::min(to, (ms + 1) * MS) - std::max(from, ms * MS);
		usage.busy_ns += ns;
		usage.sm_ns += ns * op.work.sm_share;
		if (op.work.uses_tensor_cores)
			usage.tensor_ns += ns * op.work.sm_share * TENSOR_SHARE;
	}
}
