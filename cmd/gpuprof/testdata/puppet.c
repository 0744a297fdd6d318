// A job that obeys the lines of its standard input, prints each once it is done,
// and exits with status 7 when they end. Its steps are marked, and call libcuda.
//
//   steps N      takes N steps, each a launch and a synchronize
//   waits N      synchronizes N times
//   spawn N      starts N short processes in turn, half of which exec
//   linger N     starts N that synchronize until the next "reap"
//   reap         kills those
//   exec         starts afresh in the same process
//   daemonize    goes on in a grandchild with a session of its own, once the first process has exited
//   orphan       goes on in a child; the first process exits at the next "abandon"
//   segfault     dies inside a probed function
//   hog          takes memory until it is killed
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { STATUS = 7, MAX_LINGERING = 256 };

static int (*launch)(int64_t device_ns), (*enqueue_graph)(int64_t device_ns), (*synchronize)(void), (*allocate)(void *address, size_t);
static int marks, abandon[2], lingering;
static pid_t lingerers[MAX_LINGERING];

static void mark_step(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	dprintf(marks, "%lld %d step\n", now.tv_sec * 1000000000LL + now.tv_nsec, getpid());
}

static void take_steps(int n)
{
	static pid_t begun;
	if (begun != getpid())
		mark_step();
	for (begun = getpid(); n > 0; n--) {
		launch(1000000);
		synchronize();
		mark_step();
	}
}

static void spawn(int n)
{
	for (int status; n > 0; n--) {
		if (fork() == 0) {
			synchronize();
			if (n % 2)
				execl("/bin/true", "true", NULL);
			_exit(0);
		}
		if (wait(&status) < 0 || status != 0)
			exit(1);
	}
}

static void linger(int n)
{
	for (; n > 0 && lingering < MAX_LINGERING; n--)
		if ((lingerers[lingering++] = fork()) == 0)
			for (alarm(200);;) {
				enqueue_graph(200000000);
				synchronize();
			}
}

static void reap(void)
{
	for (int i = 0; i < lingering; i++)
		kill(lingerers[i], SIGKILL);
	for (; lingering > 0; lingering--)
		wait(NULL);
}

// The child lets go of standard error, whose reader would wait for it.
static void leave_to_child(void)
{
	char none;
	if (pipe(abandon))
		exit(1);
	if (fork() > 0) {
		close(abandon[1]);
		exit(read(abandon[0], &none, 1) ? 1 : STATUS);
	}
	dup2(STDOUT_FILENO, STDERR_FILENO);
}

static void daemonize(void)
{
	leave_to_child();
	setsid();
	if (fork() > 0)
		_exit(0);
	close(abandon[1]);
}

int main(int argc, char **argv)
{
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda)
		return 1;
	launch = dlsym(cuda, "cuLaunchKernel");
	enqueue_graph = dlsym(cuda, "cuGraphLaunch");
	synchronize = dlsym(cuda, "cuStreamSynchronize");
	allocate = dlsym(cuda, "cuMemAlloc_v2");
	marks = open(getenv("GPUPROF_MARKS") ?: "/dev/null", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	setbuf(stdin, NULL);
	setbuf(stdout, NULL);
	if (argc > 1)
		puts("exec");

	for (char line[64]; fgets(line, sizeof line, stdin); fputs(line, stdout)) {
		int n;
		if (sscanf(line, "steps %d", &n) == 1)
			take_steps(n);
		else if (sscanf(line, "waits %d", &n) == 1)
			while (n--)
				synchronize();
		else if (sscanf(line, "spawn %d", &n) == 1)
			spawn(n);
		else if (sscanf(line, "linger %d", &n) == 1)
			linger(n);
		else if (!strcmp(line, "reap\n"))
			reap();
		else if (!strcmp(line, "exec\n"))
			execl(argv[0], argv[0], "again", NULL);
		else if (!strcmp(line, "daemonize\n"))
			daemonize();
		else if (!strcmp(line, "orphan\n"))
			leave_to_child();
		else if (!strcmp(line, "abandon\n"))
			close(abandon[1]);
		else if (!strcmp(line, "segfault\n"))
			allocate(NULL, 1);
		else if (!strcmp(line, "hog\n"))
			for (int megabytes = 0; megabytes < 1024; megabytes++)
				explicit_bzero(malloc(1 << 20), 1 << 20);
		else
			return 1;
	}
	return STATUS;
}
