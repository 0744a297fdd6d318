// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The two programs: one for every entry site, one for every return.
#include "calls.h"
#include "marks.h"

// The kernel lends its memory-reading helpers only to GPL-compatible programs.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define MAX_PID_LEVELS 8
// A lookup that is slower than this many times the usual was interrupted.
#define COLDEST 4

// The inode of the recorder's pid namespace, or 0 for the host's.
const volatile u32 pid_namespace;

// These put types that no map mentions into the object, for the Go bindings.
const struct record *unused_record;
const enum role *unused_role;
const enum activity *unused_activity;
const enum record_kind *unused_record_kind;

// The current process's id as the recorder knows it. Not inlined, so that it is verified once.
__attribute__((noinline)) int visible_pid(void)
{
	if (!pid_namespace)
		return current_pid_tgid() >> 32;
	struct task_struct *task = (void *)current_task();
	struct task_struct *leader = KERNEL_FIELD(task->group_leader);
	struct pid *pid = KERNEL_FIELD(leader->thread_pid);
	u32 deepest = KERNEL_FIELD(pid->level);
	for (u32 level = 0; level < MAX_PID_LEVELS && level <= deepest; level++) {
		struct upid *number = (void *)&pid->numbers[0] + level * sizeof *number;
		struct pid_namespace *ns = KERNEL_FIELD(number->ns);
		if (KERNEL_FIELD(ns->ns.inum) == pid_namespace)
			return KERNEL_FIELD(number->nr);
	}
	return 0;
}

INLINE struct settings *find_shared(struct hit *hit)
{
	u32 slot = hit->site.slot, only = 0;
	hit->process = map_lookup(&processes, &slot);
	return hit->process ? map_lookup(&settings, &only) : 0;
}

// Calibration runs in a tight loop. A hit that comes after real work finds the
// caches cold and costs several times as much, and so did finding its site.
INLINE u64 price(const struct hit *hit, const struct settings *set)
{
	const u64 *calibrated = hit->site.role >= ROLE_CALL ? set->pair : set->entry;
	u64 usual = set->lookup, lookup = monotonic_ns() - hit->now, trap = calibrated[0];
	hit->process->last_lookup = lookup;
	if (usual)
		trap = trap * (lookup < COLDEST * usual ? lookup : COLDEST * usual) / usual;
	trap += calibrated[hit->site.stepped & 1] - calibrated[0];
	// A mark comes between stretches of real work, which runs slower for a moment afterwards.
	// The factor is from the benchmark's slowdown section.
	return hit->site.role <= ROLE_SAVE_START ? trap * 7 / 4 : trap;
}

SEC("uprobe")
int on_entry(struct pt_regs *regs)
{
	struct hit hit = {.now = monotonic_ns(), .pid_tgid = current_pid_tgid(), .pid = visible_pid()};
	struct site_key key = {.address = regs->ip, .pid = hit.pid};
	struct site *site = map_lookup(&sites, &key);
	if (!site)
		return 0;
	hit.site = *site;
	struct settings *set = find_shared(&hit);
	if (!set)
		return 0;

	u8 role = hit.site.role;
	u64 cost = price(&hit, set);
	__sync_fetch_and_add(&hit.process->spent[hit.site.function % MAX_FUNCTIONS], cost);
	if (hit.site.ends_step)
		mark(&hit, RECORD_END, ACTIVITY_STEP);
	if (role >= ROLE_CALL)
		enter_call(&hit, regs, cost);
	else if (role == ROLE_RANGE_OPEN)
		open_range(&hit, argument(regs, hit.site.handle_arg));
	else if (role == ROLE_RANGE_CLOSE)
		close_range(&hit);
	else if (role == ROLE_RESTART)
		restart_call(&hit, set, regs->sp);
	else if (role == ROLE_TRIPWIRE)
		tell(&hit, RECORD_TRIPPED, ACTIVITY_NONE, 0, 0);
	else if (role == ROLE_SAVE_START)
		start_saving(&hit);
	else if (role != ROLE_STEP)
		cross_frame(&hit, regs->sp);
	return 0;
}

SEC("uretprobe")
int on_return(struct pt_regs *regs)
{
	struct hit hit = {.now = monotonic_ns(), .pid_tgid = current_pid_tgid()};
	struct flight_key key = {hit.pid_tgid, regs->sp - sizeof(void *)};
	struct flight *found = map_lookup(&flights, &key);
	if (!found)
		return 0;
	// Deleting it also makes a call count once while two links overlap.
	struct flight flight = *found;
	map_delete(&flights, &key);
	hit.site = flight.site;
	hit.pid = flight.pid;
	struct settings *set = find_shared(&hit);
	if (set)
		leave_call(&hit, &flight, set, regs->ax);
	return 0;
}
