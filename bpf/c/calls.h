// SPDX-License-Identifier: MIT OR GPL-2.0-only
// CUDA and NCCL calls, timed from entry to return and summed in the kernel.
#pragma once
#include "state.h"

// About 134 ms. No anchor is older than this, so the recorder knows when it has seen them all.
#define SLICE_NS (1ULL << 27)
// An asynchronous copy that took this long has waited for the device.
#define SLOW_COPY_NS 100000
#define NCCL_IN_PROGRESS 7

// A return is matched to its entry by the stack pointer.
struct flight_key {
	u64 pid_tgid, sp;
};

struct flight {
	u64 start, size, handle;
	u32 gauge, stepping;
	u32 pid, window;
	struct site site;
};

struct {
	NUMBER(type, MAP_LRU_HASH);
	NUMBER(max_entries, 16384);
	TYPE(key, struct flight_key);
	TYPE(value, struct flight);
} flights SEC(".maps");

// The probes add to one table while the recorder empties the other.
struct {
	NUMBER(type, MAP_HASH);
	NUMBER(max_entries, 16384);
	TYPE(key, struct call_key);
	TYPE(value, struct call_sums);
} calls_even SEC(".maps"), calls_odd SEC(".maps");

#define REGISTER(position, name) (__builtin_offsetof(struct pt_regs, name) << 8 * position)

INLINE u64 argument(struct pt_regs *regs, u8 position)
{
	const u64 offsets = REGISTER(1, di) | REGISTER(2, si) | REGISTER(3, dx) | REGISTER(4, cx) | REGISTER(5, r8) | REGISTER(6, r9);
	u64 value = 0;
	if (position > 6)
		read_user(&value, sizeof value, (u64 *)regs->sp + (position - 6));
	else if (position)
		read_kernel(&value, sizeof value, (void *)regs + (offsets >> 8 * position & 0xff));
	return value;
}

INLINE u64 nccl_type_bytes(u32 type)
{
	const u64 nibbles = 0x112842884411;
	return type < 12 ? nibbles >> 4 * type & 0xf : 0;
}

// Sixteen buckets an octave, and one for each value below 32.
INLINE u16 bucket(u64 ns)
{
	u64 shift = 0;
#pragma unroll
	for (int bits = 32; bits; bits /= 2) {
		// Without branches, which would multiply the verifier's work.
		u64 high = ns >> shift >> bits >> 4;
		asm volatile("" : "+r"(high));
		u64 negated = -high;
		asm volatile("" : "+r"(negated));
		shift += ((high | negated) >> 63) * bits;
	}
	return shift * 16 + (ns >> shift);
}

INLINE int is_sampled(const struct hit *hit)
{
	return hit->process->sampled >> (hit->site.function % MAX_FUNCTIONS) & 1;
}

// Takes the address of a CUmemAllocationProp, whose third word is the type of its location.
INLINE int is_on_host(u64 properties)
{
	const u32 device = 1;
	u32 location = 0;
	read_user(&location, sizeof location, (u32 *)properties + 2);
	return location > device;
}

INLINE void enter_call(const struct hit *hit, struct pt_regs *regs, u64 cost)
{
	struct process *process = hit->process;
	struct flight flight;
	__builtin_memset(&flight, 0, sizeof flight);
	if (is_sampled(hit)) {
		if (hit->now < process->window_start || hit->now >= process->window_end)
			return;
		flight.window = process->window;
	} else if (hit->site.samplable) {
		__sync_fetch_and_add(&process->samplable_spent, cost);
		if (process->samplable_spent > process->alarm) {
			process->alarm = ~0ULL;
			tell(hit, RECORD_ALARM, ACTIVITY_NONE, 0, 0);
		}
	}
	if (hit->site.role == ROLE_GRAPH_LAUNCH)
		tell(hit, RECORD_BEGIN, ACTIVITY_GRAPH_LAUNCH, 0, 0);

	flight.site = hit->site;
	if (hit->site.role == ROLE_CREATE)
		flight.site.role = is_on_host(argument(regs, 3)) ? ROLE_CALL : ROLE_ALLOC;
	flight.pid = hit->pid;
	flight.handle = argument(regs, hit->site.handle_arg);
	flight.size = argument(regs, hit->site.size_arg);
	if (hit->site.type_arg) {
		u32 second = argument(regs, hit->site.type_arg);
		flight.size = hit->site.role == ROLE_COMM_INIT ? flight.size << 32 | second : flight.size * nccl_type_bytes(second);
	}
	struct flight_key key = {hit->pid_tgid, regs->sp};
	// While an old link is coming off, a call enters through two, and returns through one.
	struct flight *earlier = flight.window ? map_lookup(&flights, &key) : 0;
	if (earlier && earlier->window == flight.window)
		return;
	map_update(&flights, &key, &flight, UPDATE_ANY);
	// The clock starts last: on cold caches the work above takes far longer than calibration finds.
	struct flight *kept = map_lookup(&flights, &key);
	if (!kept) {
		__sync_fetch_and_add(&process->calls_lost, 1);
		return;
	}
	if (flight.window)
		__sync_fetch_and_add(&process->window_entries, 1);
	kept->start = monotonic_ns();
	kept->gauge = kept->start - hit->now;
}

// The cost of a single step is large, and swings by a third with whatever else
// the processor is doing. So it is measured, on each call, by a cheap probe a few
// instructions on, from which the call is then timed.
INLINE void restart_call(const struct hit *hit, const struct settings *set, u64 sp)
{
	struct flight_key key = {hit->pid_tgid, sp + hit->site.stack_used};
	struct flight *flight = map_lookup(&flights, &key);
	if (!flight || !flight->site.stepped)
		return;
	u64 took = hit->now - flight->start, preempted = 8 * set->pair[1];
	flight->stepping = took < preempted ? took : set->inside[1];
	flight->site.stepped = 0;
	flight->start = monotonic_ns();
}

INLINE void add_call(void *table, struct process *process, const struct call_key *key, const struct call_sums *call)
{
	struct call_sums *sums = map_lookup(table, key);
	if (!sums) {
		if (map_update(table, key, call, UPDATE_IF_ABSENT) == 0)
			return;
		sums = map_lookup(table, key);
	}
	if (!sums) {
		__sync_fetch_and_add(&process->calls_lost, 1);
		return;
	}
	__sync_fetch_and_add(&sums->count, 1);
	__sync_fetch_and_add(&sums->failures, call->failures);
	__sync_fetch_and_add(&sums->total_ns, call->total_ns);
	__sync_fetch_and_add(&sums->bytes, call->bytes);
	__sync_fetch_and_add(&sums->cost_ns, call->cost_ns);
}

// A core runs half again as slowly while its sibling is busy, so calibrated
// times are scaled by how long this call's entry program took, within reason.
INLINE u64 here_and_now(const struct flight *flight, const struct settings *set, u64 calibrated)
{
	u64 usual = set->gauge, gauge = flight->gauge;
	if (!usual)
		return calibrated;
	return calibrated * (gauge < 2 * usual ? gauge : 2 * usual) / usual;
}

INLINE void count_call(const struct hit *hit, const struct flight *flight, const struct settings *set, u64 latency, int failed)
{
	struct process *process = hit->process;
	struct call_key key = {
		.anchor = hit->now & ~(SLICE_NS - 1),
		.handle = hit->site.type_arg ? flight->handle : 0,
		.pid = hit->pid,
		.bucket = bucket(latency),
		.function = hit->site.function,
		.captured = process->capturing != 0,
	};
	if (process->last_mark > key.anchor)
		key.anchor = process->last_mark;
	// One nanosecond on, the calls sort after the hook's mark, which reaches the recorder another way.
	u64 own_mark = 0;
	if (process->own_mark)
		read_user(&own_mark, sizeof own_mark, (void *)process->own_mark);
	if (own_mark >= key.anchor && own_mark < hit->now)
		key.anchor = own_mark + 1;
	if (flight->window) {
		key.window = flight->window;
		key.thread = hit->pid_tgid;
		if (process->window_start > key.anchor)
			key.anchor = process->window_start;
	}
	struct call_sums call = {1, failed, latency, flight->size, here_and_now(flight, set, set->pair[hit->site.stepped & 1]) + flight->stepping};
	if (set->open_table & 1)
		add_call(&calls_odd, process, &key, &call);
	else
		add_call(&calls_even, process, &key, &call);
}

INLINE void leave_call(const struct hit *hit, const struct flight *flight, const struct settings *set, u32 result)
{
	struct process *process = hit->process;
	// An entry whose return came after its probe was gone must not pair with a later one.
	if (flight->window != (is_sampled(hit) ? (u32)process->window : 0))
		return;
	u64 latency = hit->now - flight->start, inside = here_and_now(flight, set, set->inside[hit->site.stepped & 1]);
	process->last_gauge = flight->gauge;
	process->last_latency = latency;
	latency = latency > inside ? latency - inside : 0;
	int failed = result != 0 && result != NCCL_IN_PROGRESS;
	if (hit->site.function)
		count_call(hit, flight, set, latency, failed);
	if (flight->window)
		__sync_fetch_and_add(&process->window_returns, 1);

	u8 role = hit->site.role;
	if (role == ROLE_WAIT || (role == ROLE_WAIT_IF_SLOW && latency >= SLOW_COPY_NS)) {
		tell(hit, RECORD_BLOCKED, ACTIVITY_GPU_WAIT, 0, latency);
	} else if (role == ROLE_CAPTURE_END) {
		if (process->capturing)
			process->capturing--;
	} else if (failed) {
		return;
	} else if (role == ROLE_CAPTURE_BEGIN) {
		process->capturing++;
	} else if (role == ROLE_FREE) {
		tell(hit, RECORD_FREED, ACTIVITY_NONE, flight->handle, 0);
	} else if (role == ROLE_ALLOC || role == ROLE_COMM_INIT) {
		u64 created = 0;
		read_user(&created, sizeof created, (void *)flight->handle);
		tell(hit, role == ROLE_ALLOC ? RECORD_ALLOCATED : RECORD_COMMUNICATOR, ACTIVITY_NONE, created, flight->size);
	}
}
