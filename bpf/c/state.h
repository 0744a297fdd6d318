// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the probes share with each other and with the recorder.
#pragma once
#include "kernel.h"

#define MAX_FUNCTIONS 64
#define RING_BYTES (2 << 20)

// What a site does. The roles from ROLE_CALL on also have a return probe.
enum role {
	ROLE_RANGE_OPEN,
	ROLE_RANGE_CLOSE,
	ROLE_FRAME_OPEN,
	ROLE_FRAME_CLOSE,
	ROLE_FRAME_UNWIND,
	ROLE_SAVE_START,
	ROLE_STEP,
	ROLE_TRIPWIRE,
	ROLE_RESTART,
	ROLE_CALL,
	ROLE_WAIT,
	ROLE_WAIT_IF_SLOW,
	ROLE_GRAPH_LAUNCH,
	ROLE_ALLOC,
	ROLE_FREE,
	ROLE_CAPTURE_BEGIN,
	ROLE_CAPTURE_END,
	ROLE_COMM_INIT,
	ROLE_CREATE,
};

enum activity {
	ACTIVITY_NONE,
	ACTIVITY_FETCH,
	ACTIVITY_OPTIMIZER,
	ACTIVITY_NAMED,
	ACTIVITY_ZERO_GRAD,
	ACTIVITY_FORWARD,
	ACTIVITY_BACKWARD,
	ACTIVITY_GRADIENT_WAIT,
	ACTIVITY_COLLECTIVE_WAIT,
	ACTIVITY_GPU_WAIT,
	ACTIVITY_GRAPH_LAUNCH,
	ACTIVITY_CHECKPOINT,
	ACTIVITY_STEP,
};

enum record_kind {
	RECORD_BEGIN,
	RECORD_END,
	RECORD_BLOCKED,
	RECORD_ALLOCATED,
	RECORD_FREED,
	RECORD_COMMUNICATOR,
	RECORD_TRIPPED,
	RECORD_ALARM,
};

// Sites are found by address, since attach cookies need Linux 5.15.
struct site_key {
	u64 address;
	u32 pid, unused;
};

// Argument positions count from 1; 0 means that there is none.
struct site {
	u16 slot, stack_used;
	u8 role, activity;
	// Function 0 stands for all that is charged and not counted: marks and bookkeeping.
	u8 function;
	u8 stepped, samplable, ends_step;
	u8 size_arg, type_arg, handle_arg;
};

// The recorder maps these into its own memory.
struct process {
	// Written by the recorder.
	u64 generation;
	u64 sampled;
	u64 window, window_start, window_end;
	u64 alarm;
	// The address at which the hook keeps the time of its latest mark, or 0.
	u64 own_mark;
	// Written by the probes.
	u64 last_mark;
	u64 last_latency, last_gauge, last_lookup;
	u64 capturing;
	u64 window_entries, window_returns;
	u64 records_lost, calls_lost;
	u64 samplable_spent;
	u64 spent[MAX_FUNCTIONS];
};

// Nanoseconds that a hit takes from the job, by whether the probed instruction
// is single-stepped. inside is the part of pair that a latency would include.
// They hold when the entry program takes lookup to find its site, and gauge in all.
struct settings {
	u64 entry[2], pair[2], inside[2], gauge, lookup;
	u64 open_table;
};

struct record {
	u64 time, handle, value;
	// Running totals, so that a lost record loses no cost and cannot go unseen.
	u64 marks_spent;
	u32 records_lost;
	// The main thread is 0, which is the same in every pid namespace.
	u32 pid, thread;
	u8 kind, activity;
};

struct call_key {
	// The process's latest mark or, if later, the start of the time slice or window.
	u64 anchor;
	u64 handle;
	u32 pid;
	// Both are 0 for calls that are counted exactly.
	u32 thread, window;
	u16 bucket;
	u8 function, captured;
};

struct call_sums {
	u64 count, failures, total_ns, bytes, cost_ns;
};

struct {
	NUMBER(type, MAP_HASH);
	NUMBER(max_entries, 32768);
	TYPE(key, struct site_key);
	TYPE(value, struct site);
} sites SEC(".maps");

struct {
	NUMBER(type, MAP_ARRAY);
	NUMBER(map_flags, MAP_MMAPABLE);
	NUMBER(max_entries, 2048);
	TYPE(key, u32);
	TYPE(value, struct process);
} processes SEC(".maps");

struct {
	NUMBER(type, MAP_ARRAY);
	NUMBER(map_flags, MAP_MMAPABLE);
	NUMBER(max_entries, 1);
	TYPE(key, u32);
	TYPE(value, struct settings);
} settings SEC(".maps");

struct {
	NUMBER(type, MAP_RINGBUF);
	NUMBER(max_entries, RING_BYTES);
} records SEC(".maps");

// A probe that is cut off by a full ring counts that, and the next record shows the count.
INLINE void emit(struct process *process, struct record *record, u64 size)
{
	record->marks_spent = process->spent[0];
	record->records_lost = process->records_lost;
	// A wake-up costs the job microseconds, so the recorder mostly comes by on its own.
	int urgent = record->kind >= RECORD_TRIPPED || ring_query(&records, RING_UNREAD_BYTES) > RING_BYTES / 2;
	if (ring_output(&records, record, size, urgent ? RING_FORCE_WAKEUP : RING_NO_WAKEUP))
		__sync_fetch_and_add(&process->records_lost, 1);
}

// Who hit which site, and when.
struct hit {
	struct site site;
	struct process *process;
	u64 now, pid_tgid;
	u32 pid;
};

INLINE void describe(struct record *record, const struct hit *hit, u8 kind, u8 activity)
{
	u32 thread = hit->pid_tgid;
	__builtin_memset(record, 0, sizeof *record);
	record->time = hit->now;
	record->pid = hit->pid;
	record->thread = thread == hit->pid_tgid >> 32 ? 0 : thread;
	record->kind = kind;
	record->activity = activity;
}

INLINE void tell(const struct hit *hit, u8 kind, u8 activity, u64 handle, u64 value)
{
	struct record record;
	describe(&record, hit, kind, activity);
	record.handle = handle;
	record.value = value;
	emit(hit->process, &record, sizeof record);
}
