#define _GNU_SOURCE
#include "native_linux.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static struct {
	sigset_t ignored, blocked;
	struct rlimit nofile;
	int closed[3];
} inherited;

// Runs before the Go runtime, which installs handlers, unblocks signals, raises
// RLIMIT_NOFILE and opens /dev/null on closed standard descriptors.
__attribute__((constructor)) static void record_inherited(void)
{
	sigemptyset(&inherited.ignored);
	for (int sig = 1; sig < NSIG; sig++) {
		struct sigaction action;
		if (sigaction(sig, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			sigaddset(&inherited.ignored, sig);
	}
	sigprocmask(SIG_SETMASK, NULL, &inherited.blocked);
	getrlimit(RLIMIT_NOFILE, &inherited.nofile);
	for (int fd = 0; fd < 3; fd++)
		inherited.closed[fd] = fcntl(fd, F_GETFD) < 0;
}

int wrap_fork_blocked(void)
{
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t pid = fork();
	if (pid != 0) {
		int error = errno;
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		errno = error;
	}
	return pid;
}

static void receive_variables(int gate)
{
	static char text[WRAP_VARIABLES_BYTES];
	size_t length = 0;
	do {
		ssize_t got = TEMP_FAILURE_RETRY(read(gate, text + length, sizeof text - length));
		if (got <= 0)
			_exit(125);
		length += got;
	} while (text[length - 1] || (length > 1 && text[length - 2]));
	// This allocates, which the C library's fork has made safe in a child.
	for (char *variable = text; *variable; variable += strlen(variable) + 1)
		putenv(variable);
}

// The hook's library has its own execvp, which preloads it into a program if that can take it. See package preload.
static typeof(execvp) *execvp_of_hook(void)
{
	char *paths = getenv("GPUPROF_HOOK");
	unsetenv("GPUPROF_HOOK");
	while (paths) {
		void *library = dlopen(strsep(&paths, ":"), RTLD_NOW);
		if (library)
			return dlsym(library, "execvp");
	}
	return execvp;
}

int wrap_fork_gated(char **argv, int gate, int parent_end)
{
	pid_t pid = wrap_fork_blocked();
	if (pid != 0)
		return pid;

	close(parent_end);
	for (int fd = 0; fd < 3; fd++)
		if (inherited.closed[fd])
			close(fd);
	setrlimit(RLIMIT_NOFILE, &inherited.nofile);
	for (int sig = 1; sig < NSIG; sig++)
		signal(sig, sigismember(&inherited.ignored, sig) == 1 ? SIG_IGN : SIG_DFL);
	sigprocmask(SIG_SETMASK, &inherited.blocked, NULL);

	receive_variables(gate);
	execvp_of_hook()(argv[0], argv);
	unsigned char error = errno;
	_exit(write(gate, &error, 1) == 1 ? 127 : 125);
}

void wrap_die_of(int sig)
{
	sigset_t only;
	sigemptyset(&only);
	sigaddset(&only, sig);
	prctl(PR_SET_DUMPABLE, 0);
	signal(sig, SIG_DFL);
	pthread_sigmask(SIG_UNBLOCK, &only, NULL);
	raise(sig);
}
