// What the files of NCCL share.
#pragma once
#include "driver.h"
#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#define API extern "C" __attribute__((visibility("default")))

enum { NCCL_SUCCESS = 0, NCCL_CUDA_ERROR = 1, NCCL_INVALID_ARGUMENT = 4, NCCL_INVALID_USAGE, NCCL_REMOTE_ERROR };

// Larger messages only take time.
constexpr size_t MOST_REALLY_SENT = 16 << 10;

// Where a rank tells the others that its stream has reached an operation.
struct Arrival {
	std::atomic<int64_t> number; // Of the operation, from 1. It is written last.
	int64_t time;
	char message[MOST_REALLY_SENT];
};

// One rank's arrivals at one series of operations. A rank cannot get far ahead, since each one waits for its peers.
struct Series {
	static constexpr int KEPT = 64;
	// A rank can post its next group before its peer has read the last, so two must fit.
	static constexpr int MOST_IN_GROUP = KEPT / 2;
	Arrival arrivals[KEPT];
	Arrival &operator[](int64_t number) { return arrivals[number % KEPT]; }
};

// The memory that a communicator's ranks share.
// Collectives match by their order, and so do a pair's sends and receives.
struct Board {
	Series collectives[MAX_CARDS], splits[MAX_CARDS];
	Series sends[MAX_CARDS][MAX_CARDS], receives[MAX_CARDS][MAX_CARDS]; // By this rank, and then its peer
};

struct Communicator {
	std::string name;
	int rank, size;
	Board *board;
	// How many of each this rank has issued.
	int64_t collectives = 0, splits = 0, sends[MAX_CARDS] = {}, receives[MAX_CARDS] = {};
	std::atomic<bool> is_aborted = false;
	// The collective at which SIMCARD_NCCL_FAILS_AT cuts this rank off, or 0, and whether it has come to that.
	int64_t fails_at = setting("SIMCARD_NCCL_FAILS_AT", 0);
	std::atomic<bool> has_failed = false;
};

bool is_communicator(Communicator *comm);
