// A job that prints its pid, then the name of each signal that it catches, and
// ends at a line or the end of its input. It is in C because Go merges signals
// that arrive close together.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *names[NSIG] = {
	[SIGHUP] = "got HUP\n",   [SIGINT] = "got INT\n",   [SIGQUIT] = "got QUIT\n", [SIGTERM] = "got TERM\n",
	[SIGUSR1] = "got USR1\n", [SIGUSR2] = "got USR2\n", [SIGALRM] = "got ALRM\n", [SIGCONT] = "got CONT\n",
};

static void report(int sig)
{
	if (write(1, names[sig], strlen(names[sig])) < 0)
		_exit(99);
}

int main(void)
{
	struct sigaction action = {.sa_handler = report, .sa_flags = SA_RESTART};
	sigfillset(&action.sa_mask);
	for (int sig = 1; sig < NSIG; sig++)
		if (names[sig])
			sigaction(sig, &action, NULL);
	dprintf(1, "listening %d\n", getpid());
	getchar();
	dprintf(1, "done\n");
	return 7;
}
