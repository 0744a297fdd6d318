package recorder

/*
#define _GNU_SOURCE
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// A helper of a scheduler's recorder has the job's user's id, and runs outside the job's limits, so that user must never
// be able to attach to it. The capabilities that it starts with prevent that. So it makes itself undumpable before it
// gives them up, and does both before Go starts any thread, since exec would make it dumpable again.
__attribute__((constructor)) static void shed(int argc, char **argv)
{
	static const char *const roles[] = {"helper", "reporter", "stack-sampler", "gpu-sampler"};
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct held[2] = {0}, none[2] = {0};

	if (getuid() == 0 || argc < 2 || syscall(SYS_capget, &header, held) != 0 || !(held[0].permitted | held[1].permitted))
		return;
	for (unsigned i = 0; i < sizeof roles / sizeof *roles; i++) {
		if (strcmp(argv[1], roles[i]) != 0)
			continue;
		if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) || syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
			_exit(1);
	}
}
*/
import "C"
