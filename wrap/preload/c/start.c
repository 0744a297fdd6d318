// Runs before a program's main: hides the library from it, and starts the hook if it is a Python.
#include "preload.h"

#include <dlfcn.h>

#pragma weak dlsym
#pragma weak dlvsym
// Before glibc 2.34, dlsym is in a library that not every program loads. This is what it calls.
WEAK void *_dl_sym(void *handle, const char *name, void *caller);
WEAK void *_dl_vsym(void *handle, const char *name, const char *version, void *caller);
WEAK const char *gnu_get_libc_version(void);

// next_function gives the definition that this library's own hides. _dl_sym kills the process if there is none.
void *next_function(const char *name)
{
	return dlsym ? dlsym(RTLD_NEXT, name) : _dl_sym(RTLD_NEXT, name, next_function);
}

__attribute__((unused)) static void *next_version(const char *name, const char *version)
{
	return dlvsym ? dlvsym(RTLD_NEXT, name, version) : _dl_vsym(RTLD_NEXT, name, version, next_function);
}

// Before glibc 2.36, next_function gives posix_spawn's oldest version, which takes an unknown file for a script.
void *next_spawn_function(const char *name)
{
	void *found = next_function(name);
#ifdef __x86_64__
	if (gnu_get_libc_version && found == next_version(name, "GLIBC_2.2.5"))
		return next_version(name, "GLIBC_2.15");
#endif
	return found;
}

// replace takes an entry out if there is no other for it. Shells define their own unsetenv, which is not yet usable.
static void replace(char **env, const char *entry, char *other)
{
	while (*env && *env != entry)
		env++;
	if (*env && other)
		*env = other;
	else
		for (; *env; env++)
			env[0] = env[1];
}

// overwrite keeps an entry where it is, since setproctitle finds the arguments from the address of the first.
// What is left over becomes an entry that only /proc shows.
static char *overwrite(char *entry, const char *shorter)
{
	char *end = entry + strlen(entry), *rest = *shorter ? stpcpy(entry, shorter) + 1 : entry;
	memset(rest, '-', end - rest);
	memcpy(rest, "GPUPROF_=", strlen("GPUPROF_="));
	return *shorter ? entry : NULL;
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
	char own[VARIABLE_BYTES];
	static char *no_arguments[] = {"", NULL};
	// glibc passes a constructor main's arguments, and musl passes nothing.
	bool has_arguments = gnu_get_libc_version && argc > 0;
	argv = has_arguments ? argv : no_arguments;

	find_real_functions();
	char **variable = find_variable(environ, PRELOAD);
	const char *library = variable ? remove_library(*variable, own) : NULL;
	if (!library)
		return;

	char *entry = *variable, *indirect = NULL;
	if (is_go_program()) {
		// Go starts programs without the C library, so only the variable itself can reach them.
		indirect = *own ? NULL : variable_for_apptainer(argv, environ, library);
		if (!indirect && !makes_containers(argv))
			return;
	}
	char *shown = indirect ? indirect : overwrite(entry, own);
	replace(environ, entry, shown);
	// Go reads the kernel's list, of which environ may by now be a copy.
	if (has_arguments)
		replace(argv + argc + 1, entry, shown);
	start_with_python(argv, library);
}
