// A job that prints its pid, then the name of each signal that it catches, and
// ends at a line or the end of its input. It is in C because Go merges signals
// that arrive close together.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void report(int sig, siginfo_t *info, void *context)
{
	int written;
	if (info->si_code == SI_QUEUE)
		written = dprintf(1, "got %d with %d\n", sig, info->si_value.sival_int);
	else if (sig >= SIGRTMIN)
		written = dprintf(1, "got %d\n", sig);
	else
		written = dprintf(1, "got %s\n", sigabbrev_np(sig));
	// Once the test has gone, each report would raise the SIGPIPE for the next, for ever.
	if (written < 0)
		_exit(1);
}

int main(void)
{
	struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_RESTART | SA_SIGINFO};
	sigfillset(&action.sa_mask);
	for (int sig = 1; sig < NSIG; sig++)
		if (sig != SIGTTIN && sig != SIGTTOU && sig != SIGTSTP)
			sigaction(sig, &action, NULL);
	dprintf(1, "listening %d\n", getpid());
	getchar();
	dprintf(1, "done\n");
	return 7;
}
