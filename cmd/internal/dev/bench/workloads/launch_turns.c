// A thread that only launches, in the turns that job.go gives it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { DEVICE_NS = 1000, BUCKET_NS = 4, STALL_NS = 200000 };

static int (*launch)(int64_t device_ns);
static uint32_t buckets[STALL_NS / BUCKET_NS];

static void require(int ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "launch_turns: %s failed\n", what);
		exit(1);
	}
}

static int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static long median_ns(long launches)
{
	long bucket = 0;
	for (long seen = 0; bucket < STALL_NS / BUCKET_NS && (seen += buckets[bucket]) < launches / 2;)
		bucket++;
	return bucket * BUCKET_NS;
}

static void take_turn(int line, long launches)
{
	memset(buckets, 0, sizeof buckets);
	int64_t start = now(), last = start, stalled = 0;
	for (long i = 0; i < launches; i++) {
		launch(DEVICE_NS);
		int64_t took = now() - last;
		last += took;
		if (took < STALL_NS)
			buckets[took / BUCKET_NS]++;
		else
			stalled += took;
	}
	dprintf(line, "%ld %ld %ld %ld\n", start, last, stalled, median_ns(launches));
}

int main(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	require(library && (launch = dlsym(library, "cuLaunchKernel")), "dlopen");

	cpu_set_t cores;
	CPU_ZERO(&cores);
	CPU_SET(atoi(getenv("BENCH_CORE")), &cores);
	require(!sched_setaffinity(0, sizeof cores, &cores), "pinning");

	int line = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address = {AF_UNIX, "turns"};
	require(!connect(line, (struct sockaddr *)&address, sizeof address), "connect");
	dprintf(line, "%d\n", getpid());

	FILE *orders = fdopen(line, "r");
	for (long launches; fscanf(orders, "%ld", &launches) == 1;)
		take_turn(line, launches);
	return 0;
}
