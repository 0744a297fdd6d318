#define _GNU_SOURCE
#include "signals_linux.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static int caught_fd = -1;
static struct sigaction go_actions[NSIG];
static atomic_bool continued;

// The kernel raises these for what this process, or a child of it, has done.
static int is_runtimes(int sig)
{
	return sig == SIGSEGV || sig == SIGBUS || sig == SIGFPE || sig == SIGILL || sig == SIGTRAP ||
	       sig == SIGSYS || sig == SIGPROF || sig == SIGCHLD;
}

// Go preempts its threads with URG, and a write to a closed pipe counts as sent by the writer.
static int is_from_outside(const siginfo_t *info)
{
	if (info->si_code == SI_USER || info->si_code == SI_QUEUE || info->si_code == SI_TKILL)
		return info->si_pid != getpid();
	return !is_runtimes(info->si_signo);
}

static void report(const siginfo_t *info)
{
	struct wrap_signal caught = {
		.number = info->si_signo,
		.code = info->si_code,
		.sender = info->si_pid,
		.value = (uintptr_t)info->si_value.sival_ptr,
	};
	if (caught.number == SIGCONT || caught.number == SIGTSTP)
		continued = caught.number == SIGCONT;
	if (write(caught_fd, &caught, sizeof caught) < 0)
		return; // The pipe is full only once nobody relays.
}

static void on_signal(int sig, siginfo_t *info, void *context)
{
	int error = errno, from_outside = is_from_outside(info);
	if (from_outside)
		report(info);
	const struct sigaction *go = &go_actions[sig];
	int has_handler = go->sa_handler != SIG_DFL && go->sa_handler != SIG_IGN;
	if (has_handler && !(from_outside && is_runtimes(sig)))
		go->sa_sigaction(sig, info, context);
	errno = error;
}

static void catch_signal(int sig)
{
	struct sigaction old, action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
	sigfillset(&action.sa_mask);
	if (sigaction(sig, NULL, &old) != 0 || old.sa_sigaction == on_signal)
		return;
	if (sig == SIGTSTP && old.sa_handler == SIG_IGN)
		return; // The caller does not want this process to stop.
	go_actions[sig] = old;
	sigaction(sig, &action, NULL);
}

void wrap_catch_signals(int fd)
{
	caught_fd = fd;
	// A terminal sends TTIN and TTOU to the whole group, whose members must all stop.
	for (int sig = 1; sig < NSIG; sig++)
		if (sig != SIGTTIN && sig != SIGTTOU)
			catch_signal(sig);
}

void wrap_take_pending(int number)
{
	const struct timespec no_wait = {0};
	siginfo_t info;
	sigset_t wanted;
	sigemptyset(&wanted);
	sigaddset(&wanted, number);
	while (sigtimedwait(&wanted, &info, &no_wait) == number)
		if (is_from_outside(&info))
			report(&info);
		else
			return (void)raise(number); // It is the runtime's, which must have it back.
}

void wrap_forward(int pid, struct wrap_signal signal)
{
	if (signal.code == SI_QUEUE)
		sigqueue(pid, signal.number, (union sigval){.sival_ptr = (void *)(uintptr_t)signal.value});
	else
		kill(pid, signal.number);
}

void wrap_release_tstp(void)
{
	struct sigaction now;
	if (sigaction(SIGTSTP, NULL, &now) == 0 && now.sa_sigaction == on_signal)
		sigaction(SIGTSTP, &go_actions[SIGTSTP], NULL);
}

void wrap_suspend(void)
{
	wrap_release_tstp();
	wrap_take_pending(SIGCONT);
	if (!continued)
		raise(SIGTSTP);
	catch_signal(SIGTSTP);
}
