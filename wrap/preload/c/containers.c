// The loader complains of a library that it cannot open, so the variable must not follow a job into a container that
// lacks the file. Most programs need no rule: their last exec is seen, and looks for the file from inside. These
// rules are for static programs and Go's, whose execs are not seen.
#include "preload.h"

static bool is_one_of(const char *word, const char *const *words, size_t count)
{
	for (size_t i = 0; word && i < count; i++)
		if (strcmp(base_name(word), words[i]) == 0)
			return true;
	return false;
}

bool makes_containers(char *const *argv)
{
	static const char *const names[] = {
		"bwrap", "ch-run", "chroot", "crun", "docker", "enroot-nsenter", "enroot-switchroot", "nerdctl",
		"nsenter", "nsjail", "podman", "proot", "runc", "switch_root", "unshare",
	};
	if (!argv || !argv[0])
		return false;
	bool is_applet = strcmp(base_name(argv[0]), "busybox") == 0;
	return is_one_of(argv[is_applet], names, COUNT(names));
}

static bool has_setting(char *const *env, const char *prefix, const char *name)
{
	char full[64];
	stpcpy(stpcpy(full, prefix), name);
	return find_variable(env, full);
}

// Apptainer and Singularity evaluate a variable's value with a shell inside the container, which can so look for the
// file. This gives such a variable, or NULL for any other program and where the value would not be evaluated.
char *variable_for_apptainer(char *const *argv, char *const *env, const char *library)
{
	static const char *const programs[] = {"apptainer", "singularity"};
	static const char *const prefixes[] = {"APPTAINER", "SINGULARITY"};
	static const char *const settings[] = {"ENV_" PRELOAD, "_NO_EVAL=", "_COMPAT=", "_OCI="};
	static const char *const flags[] = {"--no-eval", "--compat", "--oci"};
	if (!is_one_of(argv[0], programs, COUNT(programs)))
		return NULL;
	for (char *const *argument = argv; *argument; argument++)
		for (size_t i = 0; i < COUNT(flags); i++)
			if (starts_with(*argument, flags[i]))
				return NULL;
	for (size_t p = 0; p < COUNT(prefixes); p++)
		for (size_t s = 0; s < COUNT(settings); s++)
			if (has_setting(env, prefixes[p], settings[s]))
				return NULL;

	// Apptainer is often linked to as singularity, and then warns of the other's prefix.
	char program[PATH_BYTES] = {0};
	syscall(SYS_readlinkat, -1, "/proc/self/exe", program, sizeof program - 1);
	bool is_singularity = strcmp(base_name(program), "singularity") == 0;

	static char variable[128 + 2 * PATH_BYTES];
	const char *parts[] = {
		prefixes[is_singularity], "ENV_" PRELOAD "${LD_PRELOAD-}$(test -x ", library,
		" && echo ${LD_PRELOAD+:}", library, ")",
	};
	for (size_t i = 0; i < COUNT(parts); i++)
		strcat(variable, parts[i]);
	return variable;
}
