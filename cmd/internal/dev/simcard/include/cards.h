// The cards' state, which every process with the same $SIMCARD_DIR shares. NVML is C, and so this is too.
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_CARDS = 8, MAX_PROCESSES = 16, HISTORY_MS = 1 << 16, SM_COUNT = 132, CUDA_RELEASE = 12090 };
static const int64_t US = 1000, MS = 1000000, SECOND = 1000000000;
#define CARD_NAME "Simulated H100"

// What a card did in one millisecond. Work is booked as soon as its time is known, so that can be in the future.
struct Usage {
	int64_t ms;
	int32_t busy_ns, sm_ns, tensor_ns;
};

// A process with a context on a card.
struct Process {
	int32_t pid;
	int64_t bytes;
};

struct Card {
	struct Process processes[MAX_PROCESSES];
	struct Usage history[HISTORY_MS];
};

// Every time on the card is in nanoseconds of CLOCK_MONOTONIC.
static inline int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static inline double setting(const char *name, double fallback)
{
	const char *value = getenv(name);
	return value ? atof(value) : fallback;
}

static inline int card_count(void)
{
	int count = setting("SIMCARD_COUNT", 1);
	return count < MAX_CARDS ? count : MAX_CARDS;
}

static inline int64_t card_bytes(void) { return setting("SIMCARD_GIB", 80) * (1 << 30); }
static inline int pci_bus(int card) { return card + 1; }
static inline int uuid_byte(int card) { return 0x11 * (card + 1); } // All 16 are the same.

// Without a directory, a process has cards of its own, no peers and no timeline.
static inline int is_alone(void) { return !getenv("SIMCARD_DIR"); }

static inline void die(const char *what)
{
	perror(what);
	abort();
}

static inline int open_shared(const char *name, int flags)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/%s", getenv("SIMCARD_DIR"), name);
	int file = open(path, flags | O_CREAT | O_CLOEXEC, 0666);
	if (file < 0)
		die(path);
	fchmod(file, 0666); // A job and its profiler can be different users.
	return file;
}

// The memory starts as zeros.
static inline void *map_shared(const char *name, size_t bytes)
{
	int file = is_alone() ? -1 : open_shared(name, O_RDWR);
	if (file >= 0 && ftruncate(file, bytes))
		die(name);
	int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
	if (memory == MAP_FAILED)
		die(name);
	if (file >= 0)
		close(file);
	return memory;
}

static inline struct Card *map_cards(void)
{
	return (struct Card *)map_shared("cards", sizeof(struct Card) * MAX_CARDS);
}

static inline int is_alive(int32_t pid) { return pid && (kill(pid, 0) == 0 || errno == EPERM); }

// The driver takes back the memory of a process that has ended.
static inline int64_t used_bytes(const struct Card *card)
{
	int64_t sum = 0;
	for (int i = 0; i < MAX_PROCESSES; i++)
		if (is_alive(card->processes[i].pid))
			sum += card->processes[i].bytes;
	return sum;
}
