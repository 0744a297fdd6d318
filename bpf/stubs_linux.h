// Functions of the recorder's own to probe, for finding out what works and what it costs.
#pragma once
#include <stdint.h>

enum { STUB_COUNT = 4 };

// Even stubs start with an instruction that the kernel emulates, odd ones with
// one that it single-steps.
uintptr_t stub_address(int stub);

// Returns the nanoseconds that n calls took, and adds three readings to sums after each.
int64_t stub_time(int stub, int n, const volatile uint64_t readings[3], int64_t sums[3]);

// Calls a stub once, on a new thread.
void stub_call_on_thread(int stub);

// Forks a child that, on a byte from gate, calls stub 0 under a seccomp filter
// that kills on the return probes' system call, and exits 0 if it lives.
int stub_fork_filtered(int gate, int parent_end);
