#define _GNU_SOURCE
#include "stubs_linux.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define URETPROBE_SYSCALL 335

#ifdef __x86_64__
#define STUB(name, body) \
	__attribute__((visibility("hidden"))) void name(void); \
	__asm__(".pushsection .text\n.p2align 4\n" #name ":\n" body "\nxorl %eax, %eax\nret\n.popsection")
#else
#define STUB(name, body) static void name(void) {}
#endif

STUB(gpuprof_emulated_call, "pushq %rbp\npopq %rbp");
STUB(gpuprof_stepped_call, "movq %rdi, %rax");
STUB(gpuprof_emulated_mark, "pushq %rbp\npopq %rbp");
STUB(gpuprof_stepped_mark, "movq %rdi, %rax");

static void (*const stubs[STUB_COUNT])(void) = {
	gpuprof_emulated_call, gpuprof_stepped_call, gpuprof_emulated_mark, gpuprof_stepped_mark,
};

uintptr_t stub_address(int stub)
{
	return (uintptr_t)stubs[stub];
}

static int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int64_t stub_time(int stub, int n, const volatile uint64_t readings[3], int64_t sums[3])
{
	stubs[stub](); // The first hit finds the caches cold.
	int64_t start = now();
	for (int i = 0; i < n; i++) {
		stubs[stub]();
		for (int r = 0; r < 3; r++)
			sums[r] += readings[r];
	}
	return now() - start;
}

static void *call(void *stub)
{
	stubs[(intptr_t)stub]();
	return NULL;
}

void stub_call_on_thread(int stub)
{
	pthread_t thread;
	if (pthread_create(&thread, NULL, call, (void *)(intptr_t)stub) == 0)
		pthread_join(thread, NULL);
}

int stub_fork_filtered(int gate, int parent_end)
{
	// Go's signal handlers cannot run in the child.
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t pid = fork();
	if (pid != 0) {
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		return pid;
	}
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, URETPROBE_SYSCALL, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
	char go;
	close(parent_end);
	if (read(gate, &go, 1) != 1 || prctl(PR_SET_DUMPABLE, 0) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		_exit(1);
	stubs[0]();
	_exit(0);
}
