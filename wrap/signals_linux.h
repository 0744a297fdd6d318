// What os/signal cannot do: say who sent a signal, and catch the ones that the
// Go runtime keeps for itself.
#pragma once
#include <stdint.h>

// One signal, as this process or the witness got it.
struct wrap_signal {
	uint64_t value;
	int32_t number, code, sender, unused;
};

// From now on, writes to fd each signal that comes from outside this process.
void wrap_catch_signals(int fd);

// Does the same for those of one number that no thread has taken yet.
void wrap_take_pending(int number);

// Sends a signal on, with its value if it has one.
void wrap_forward(int pid, struct wrap_signal signal);

// Stops this process as TSTP would have, unless a CONT has come since.
void wrap_suspend(void);

// Gives TSTP its default action back.
void wrap_release_tstp(void);

// Starts a member of this process group that writes to fd each signal that it
// gets. It answers a byte on fd with those still pending, and then one numbered
// 0. argv is the job's command after three free places.
int wrap_fork_witness(char **argv, int fd);
