// SPDX-License-Identifier: MIT OR GPL-2.0-only
// PyTorch's marks: named ranges, and C++ functions whose frames bracket an
// activity. Those get no return probe, whose trampoline would stop the
// unwinder and abort a job that catches an error thrown through them.
#pragma once
#include "state.h"

#define MAX_FRAMES 4
#define BITS_PER_RANGE 2

struct frame {
	u64 sp, start, activity;
};

struct thread {
	u64 generation;
	// The activities of the open ranges, innermost in the low bits.
	u64 ranges;
	// Outermost first; sp is 0 in those that are not open.
	struct frame frames[MAX_FRAMES];
	// Frames nested deeper than those are only counted.
	u64 unkept;
	// When it began to write the archive that it has yet to finish.
	u64 save_start;
};

struct {
	NUMBER(type, MAP_LRU_HASH);
	NUMBER(max_entries, 8192);
	TYPE(key, u64);
	TYPE(value, struct thread);
} threads SEC(".maps");

INLINE struct thread *find_thread(const struct hit *hit, int create)
{
	u64 key = hit->pid_tgid;
	struct thread *thread = map_lookup(&threads, &key);
	if (thread && thread->generation == hit->process->generation)
		return thread;
	if (!create)
		return 0;
	struct thread fresh = {.generation = hit->process->generation};
	map_update(&threads, &key, &fresh, UPDATE_ANY);
	thread = map_lookup(&threads, &key);
	if (!thread)
		__sync_fetch_and_add(&hit->process->records_lost, 1);
	return thread;
}

INLINE void mark(const struct hit *hit, u8 kind, u8 activity)
{
	hit->process->last_mark = hit->now;
	tell(hit, kind, activity, 0, 0);
}

union name {
	char text[64];
	u64 words[8];
};

INLINE int starts_with(const union name *name, const union name prefix, int length)
{
	u64 different = 0;
#pragma unroll
	for (int i = 0; i < 4; i++) {
		int bytes = length - 8 * i;
		if (bytes > 0)
			different |= (name->words[i] ^ prefix.words[i]) & (bytes >= 8 ? ~0ULL : (1ULL << 8 * bytes) - 1);
	}
	return !different;
}
#define STARTS_WITH(string, prefix) starts_with(string, (union name){.text = prefix}, sizeof prefix - 1)

INLINE u8 classify(const union name *name)
{
	if (STARTS_WITH(name, "enumerate(DataLoader)#"))
		return ACTIVITY_FETCH;
	if (STARTS_WITH(name, "Optimizer.step#"))
		return ACTIVITY_OPTIMIZER;
	if (STARTS_WITH(name, "Optimizer.zero_grad#"))
		return ACTIVITY_ZERO_GRAD;
	if (STARTS_WITH(name, "DistributedDataParallel.forward"))
		return ACTIVITY_FORWARD;
	return ACTIVITY_NAMED;
}

INLINE void open_range(const struct hit *hit, u64 std_string)
{
	struct thread *thread = find_thread(hit, 1);
	if (!thread)
		return;
	struct {
		struct record record;
		union name name;
	} named = {};
	// In both of libstdc++'s string ABIs the first word points to the text.
	const char *text = 0;
	read_user(&text, sizeof text, (void *)std_string);
	read_user_string(&named.name, sizeof named.name, text);
	u8 activity = classify(&named.name);
	if (activity == ACTIVITY_NAMED) {
		describe(&named.record, hit, RECORD_BEGIN, activity);
		emit(hit->process, &named.record, sizeof named);
	} else {
		mark(hit, RECORD_BEGIN, activity);
	}
	// Ranges that are never closed fall off the far end.
	thread->ranges = thread->ranges << BITS_PER_RANGE | (activity <= ACTIVITY_NAMED ? activity : ACTIVITY_NONE);
}

INLINE void close_range(const struct hit *hit)
{
	struct thread *thread = find_thread(hit, 0);
	if (!thread)
		return;
	u8 activity = thread->ranges & ((1 << BITS_PER_RANGE) - 1);
	thread->ranges >>= BITS_PER_RANGE;
	// A named range changes no phase, so calls need no new anchor.
	if (activity == ACTIVITY_NAMED)
		tell(hit, RECORD_END, activity, 0, 0);
	else if (activity != ACTIVITY_NONE)
		mark(hit, RECORD_END, activity);
}

INLINE void start_saving(const struct hit *hit)
{
	struct thread *thread = find_thread(hit, 1);
	if (!thread)
		return;
	thread->save_start = hit->now;
	mark(hit, RECORD_BEGIN, ACTIVITY_CHECKPOINT);
}

// Closes the frames that the stack has left behind. That one rule serves a
// function's own return, a catch further up, and a later call after a missed end.
INLINE void unwind(const struct hit *hit, struct thread *thread, u64 sp)
{
#pragma unroll
	for (int i = MAX_FRAMES - 1; i >= 0; i--) {
		struct frame *frame = &thread->frames[i];
		if (!frame->sp || frame->sp > sp)
			continue;
		frame->sp = 0;
		thread->unkept = 0;
		if (frame->activity == ACTIVITY_BACKWARD)
			mark(hit, RECORD_END, ACTIVITY_BACKWARD);
		else
			tell(hit, RECORD_BLOCKED, frame->activity, 0, hit->now - frame->start);
		if (frame->activity == ACTIVITY_CHECKPOINT)
			hit->process->last_mark = hit->now;
	}
}

INLINE void cross_frame(const struct hit *hit, u64 sp)
{
	int opening = hit->site.role == ROLE_FRAME_OPEN;
	struct thread *thread = find_thread(hit, opening);
	if (!thread)
		return;
	if (hit->site.role == ROLE_FRAME_CLOSE) {
		if (thread->unkept) {
			thread->unkept--;
			return;
		}
		// The function still has its frame, which is the nearest one above.
		u64 own = sp;
#pragma unroll
		for (int i = 0; i < MAX_FRAMES; i++)
			if (thread->frames[i].sp > sp && thread->frames[i].activity == hit->site.activity)
				own = thread->frames[i].sp;
		sp = own;
	}
	unwind(hit, thread, sp);
	if (!opening)
		return;
	u64 start = hit->now;
	if (hit->site.activity == ACTIVITY_CHECKPOINT && thread->save_start) {
		start = thread->save_start;
		thread->save_start = 0;
	}
#pragma unroll
	for (int i = 0; i < MAX_FRAMES; i++) {
		if (thread->frames[i].sp)
			continue;
		thread->frames[i] = (struct frame){sp, start, hit->site.activity};
		if (hit->site.activity == ACTIVITY_BACKWARD)
			mark(hit, RECORD_BEGIN, ACTIVITY_BACKWARD);
		else if (hit->site.activity != ACTIVITY_CHECKPOINT)
			tell(hit, RECORD_BEGIN, hit->site.activity, 0, 0);
		return;
	}
	thread->unkept++;
}
