// The witness should get a signal exactly when the job does. So it is in the
// job's process group, its command line holds the job's for `pkill -f`, and
// nothing in it says gpuprof to pidof, killall or pkill. Those also go by a
// process's executable, which is why it is started through the dynamic loader.
#define _GNU_SOURCE
#include "native_linux.h"
#include "signals_linux.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

static char name[] = "signal-witness", role[] = "--witness-of";
// The witness has its line on descriptor 0, and this program's file on 1.
static char program[] = "/proc/self/fd/1";

static void tell(struct wrap_signal signal)
{
	if (TEMP_FAILURE_RETRY(write(0, &signal, sizeof signal)) != sizeof signal)
		_exit(0);
}

// Every signal has been blocked since the fork, so none was missed meanwhile.
static void witness(void)
{
	prctl(PR_SET_NAME, name);
	sigset_t all;
	sigfillset(&all);
	int signals = signalfd(-1, &all, SFD_NONBLOCK);
	struct pollfd inputs[] = {{.fd = 0, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
	while (signals >= 0 && TEMP_FAILURE_RETRY(poll(inputs, 2, -1)) > 0) {
		char request;
		if (inputs[0].revents && read(0, &request, 1) != 1)
			break;
		struct signalfd_siginfo info;
		while (read(signals, &info, sizeof info) == sizeof info)
			tell((struct wrap_signal){.number = info.ssi_signo, .sender = info.ssi_pid});
		if (inputs[0].revents)
			tell((struct wrap_signal){0});
	}
	_exit(0);
}

#ifdef __GLIBC__ // Other C libraries pass constructors no arguments.
// This runs before the Go runtime, which the witness never starts.
__attribute__((constructor)) static void become_witness(int argc, char **argv)
{
	if (argc > 1 && strcmp(argv[1], role) == 0)
		witness();
}
#endif

static int find_loader(struct dl_phdr_info *executable, size_t size, void *path)
{
	for (int i = 0; i < executable->dlpi_phnum; i++)
		if (executable->dlpi_phdr[i].p_type == PT_INTERP)
			*(char **)path = (char *)(executable->dlpi_addr + executable->dlpi_phdr[i].p_vaddr);
	return 1;
}

static void close_from(int first)
{
#ifdef SYS_close_range
	if (syscall(SYS_close_range, first, ~0U, 0) == 0)
		return;
#endif
	for (long fd = first, limit = sysconf(_SC_OPEN_MAX); fd < limit && fd < 65536; fd++)
		close(fd);
}

int wrap_fork_witness(char **argv, int fd)
{
	char *loader = NULL;
#ifdef __GLIBC__
	dl_iterate_phdr(find_loader, &loader);
#endif
	pid_t pid = wrap_fork_blocked();
	if (pid != 0)
		return pid;

	dup2(fd, 0);
	close_from(1);
	argv[0] = name;
	argv[1] = program;
	argv[2] = role;
	if (loader && open("/proc/self/exe", O_RDONLY) == 1)
		execv(loader, argv);
	_exit(0);
}
