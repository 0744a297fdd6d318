// A piece of work for a card, and how the libraries above the driver describe one to it.
#pragma once
#include "cards.h"
#include <functional>

enum class Kind { Marker, Kernel, CopyToCard, CopyToHost, CopyOnCard, Memset };

struct Size {
	unsigned x = 1, y = 1, z = 1;
	double count() const { return 1.0 * x * y * z; }
};

// Is told, as often as needed, when this rank reached a collective.
// Returns when the last rank did, or 0 while one is missing.
using Rendezvous = std::function<int64_t(int64_t arrived)>;

struct Work {
	// A marker takes no time. It is an event's record, or a wait for one.
	Kind kind = Kind::Marker;
	// It must last as long as the process.
	const char *name = "";
	int64_t ns = 0;

	// For kernels.
	Size grid, block;
	float sm_share = 0;
	bool uses_tensor_cores = false;
	// The sticky error with which the kernel fails, if it does.
	int error = 0;
	// A collective makes a new rendezvous for each launch, since a graph can launch it again.
	std::function<Rendezvous()> meet_peers;

	// For copies and memsets.
	size_t bytes = 0;
	bool is_pageable = false;

	// What it does to memory. That happens in the stream's order, but ahead of the card's clock.
	std::function<void()> effect;
};

// A CUfunction is the address of a Work with this bit set. Any other value is a duration in nanoseconds.
constexpr uintptr_t DESCRIBED = uintptr_t(1) << 62;

inline void *function_of(const Work &work) { return (void *)((uintptr_t)&work | DESCRIBED); }

inline float share_of_sms(double blocks) { return blocks < double(SM_COUNT) ? blocks / double(SM_COUNT) : 1; }

// Most kernels take a fixed time, plus what their threads would take to move their share of memory.
constexpr double ELEMENTWISE_NS_PER_THREAD = 0.03;

inline Work ordinary_kernel(const char *name, Size grid, Size block, double ns_per_thread = ELEMENTWISE_NS_PER_THREAD)
{
	constexpr int64_t LEAST_NS = 2000;
	return {
		.kind = Kind::Kernel,
		.name = name,
		.ns = LEAST_NS + int64_t(grid.count() * block.count() * ns_per_thread),
		.grid = grid,
		.block = block,
		.sm_share = share_of_sms(grid.count()),
	};
}
