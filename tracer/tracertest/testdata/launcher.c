// A job that only calls libcuda.so.1, which it loads late. It runs its
// arguments in order, and then prints how many launches it made.
//
//   sleep=MS            waits
//   probed              waits for a file named probed-PID-libcuda.so.1
//   steady=MS           launches back to back
//   bursty=MS           the same, in a fifth of every 47 ms
//   launches=N          the same, N times
//   pulsing             launches 10,000 a second, in bursts 2 ms apart, until there is a file named pulsing.stop
//   stalling            launches until stalling.stop, and every 50th waits 10 ms for room in the queue
//   slow                makes rounds like paced, 50 ms apart, until slow.stop
//   paced=N             N rounds of a launch, a 1,000-byte copy and a synchronize, 10 ms apart
//   thread=N            the same on another thread
//   fork=N              the same in a forked child, after it has repeated the last sleep or probed
//   heir=N              the same on a thread that outlives the main one
//   seccomp             filters out the return probes' system call, as old Docker profiles do
//   load                loads the library, which otherwise happens first
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int (*launch)(int64_t device_ns), (*synchronize)(void), (*copy)(void *, void *, size_t);
static long launches, pause_us;
static int awaits_probes;

static void require(int ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "launcher: %s failed\n", what);
		exit(1);
	}
}

static int64_t now_us(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	require(library != NULL, "dlopen");
	launch = dlsym(library, "cuLaunchKernel");
	synchronize = dlsym(library, "cuStreamSynchronize");
	copy = dlsym(library, "cuMemcpyHtoDAsync_v2");
}

static void burst(int n)
{
	for (int i = 0; i < n; i++, launches++)
		launch(1000);
}

static void round_and_pause(int ms)
{
	burst(1);
	copy(NULL, NULL, 1000);
	synchronize();
	usleep(ms * 1000);
}

static void *paced(void *rounds)
{
	for (intptr_t i = 0; i < (intptr_t)rounds; i++)
		round_and_pause(10);
	return NULL;
}

static int exists(const char *path) { return access(path, F_OK) == 0; }

static void await_probes(void)
{
	char path[64];
	snprintf(path, sizeof path, "probed-%d-libcuda.so.1", getpid());
	while (awaits_probes && !exists(path))
		usleep(10000);
}

static void filter(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 335, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 38),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
	require(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

static void run(const char *argument)
{
	intptr_t n;
	int64_t start = now_us();
	if (sscanf(argument, "sleep=%ld", &n) == 1) {
		usleep(pause_us = n * 1000);
	} else if (sscanf(argument, "steady=%ld", &n) == 1) {
		while (now_us() - start < n * 1000)
			burst(100);
	} else if (sscanf(argument, "bursty=%ld", &n) == 1) {
		for (; now_us() - start < n * 1000; usleep(37600))
			burst(1880);
	} else if (sscanf(argument, "launches=%ld", &n) == 1) {
		burst(n);
	} else if (strcmp(argument, "probed") == 0) {
		awaits_probes = 1;
		await_probes();
	} else if (strcmp(argument, "pulsing") == 0) {
		for (long before = launches; !exists("pulsing.stop"); usleep(2000))
			burst(MIN((now_us() - start) / 100 - (launches - before), 1000));
	} else if (strcmp(argument, "stalling") == 0) {
		for (; !exists("stalling.stop"); launches++) {
			launch(10000000);
			burst(49);
		}
	} else if (strcmp(argument, "slow") == 0) {
		while (!exists("slow.stop"))
			round_and_pause(50);
	} else if (sscanf(argument, "heir=%ld", &n) == 1) {
		pthread_t thread;
		require(!pthread_create(&thread, NULL, paced, (void *)n), "thread");
		pthread_exit(NULL);
	} else if (sscanf(argument, "paced=%ld", &n) == 1) {
		paced((void *)n);
	} else if (sscanf(argument, "thread=%ld", &n) == 1) {
		pthread_t thread;
		require(!pthread_create(&thread, NULL, paced, (void *)n) && !pthread_join(thread, NULL), "thread");
	} else if (sscanf(argument, "fork=%ld", &n) == 1) {
		int status;
		if (fork() == 0) {
			usleep(pause_us);
			await_probes();
			paced((void *)n);
			_exit(0);
		}
		require(wait(&status) > 0 && status == 0, "fork");
		launches += n;
	} else if (strcmp(argument, "seccomp") == 0) {
		filter();
	} else {
		require(strcmp(argument, "load") == 0, argument);
		load();
	}
}

int main(int argc, char **argv)
{
	int loads = 0;
	for (int i = 1; i < argc; i++)
		loads |= strcmp(argv[i], "load") == 0;
	if (!loads)
		load();
	for (int i = 1; i < argc; i++)
		run(argv[i]);
	printf("%ld\n", launches);
	return 0;
}
