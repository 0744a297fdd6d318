// What a Go program cannot do for itself: know the process state that it
// inherited, and run code between fork and exec.
#pragma once

#define WRAP_VARIABLES_BYTES (256 << 10)

// Forks a child with every signal blocked, since Go's handlers cannot run there.
int wrap_fork_blocked(void);

// Forks a child that has this program's inherited state back. It reads variables
// from gate, each ended by a zero byte, up to an empty one. Then it runs argv
// with them set; if exec fails it sends errno there.
int wrap_fork_gated(char **argv, int gate, int parent_end);

// Dies of sig without dumping core. Returns only where sig cannot kill.
void wrap_die_of(int sig);
