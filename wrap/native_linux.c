#define _GNU_SOURCE
#include "native_linux.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct {
	sigset_t ignored, blocked;
	struct rlimit nofile;
	int closed[3];
	char **argv;
} inherited;

// Runs before the Go runtime, which installs handlers, unblocks signals, raises
// RLIMIT_NOFILE and opens /dev/null on closed standard descriptors.
__attribute__((constructor)) static void record_inherited(int argc, char **argv)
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
#ifdef __GLIBC__ // Other C libraries pass constructors no arguments.
	inherited.argv = argc > 0 ? argv : NULL;
#endif
}

// The child starts with every signal blocked, since Go's handlers cannot run there.
static pid_t fork_blocked(void)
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

int wrap_fork_gated(char **argv, int gate, int parent_end)
{
	pid_t pid = fork_blocked();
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
	execvp(argv[0], argv);
	unsigned char error = errno;
	_exit(write(gate, &error, 1) == 1 ? 127 : 125);
}

// A `pkill gpuprof` that hit the witness would look like a signal to the group.
static void rename_witness(void)
{
	static const char name[] = "signal-witness";
	prctl(PR_SET_NAME, name);
	if (!inherited.argv)
		return;
	size_t room = strlen(inherited.argv[0]);
	for (char **arg = inherited.argv; *arg; arg++)
		memset(*arg, 0, strlen(*arg));
	memcpy(inherited.argv[0], name, room < sizeof name ? room : sizeof name);
}

static void close_from(int first)
{
#ifdef SYS_close_range
	if (syscall(SYS_close_range, first, ~0U, 0) == 0)
		return;
#endif
	for (rlim_t fd = first; fd < inherited.nofile.rlim_cur && fd < 65536; fd++)
		close(fd);
}

int wrap_fork_witness(int fd)
{
	pid_t pid = fork_blocked();
	if (pid != 0)
		return pid;

	dup2(fd, 0);
	close_from(1);
	rename_witness();
	unsigned char sig;
	while (TEMP_FAILURE_RETRY(read(0, &sig, 1)) == 1) {
		// A sender that walks a list of pids, as schedulers do, takes a moment.
		const struct timespec grace = {.tv_nsec = 20 * 1000 * 1000};
		sigset_t wanted;
		sigemptyset(&wanted);
		sigaddset(&wanted, sig);
		unsigned char seen = TEMP_FAILURE_RETRY(sigtimedwait(&wanted, NULL, &grace)) == sig;
		if (write(0, &seen, 1) != 1)
			break;
	}
	_exit(0);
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
