// Runs before a program's main: hides the library from it, and starts the hook if it is a Python.
#include "preload.h"

#include <dlfcn.h>

#pragma weak dlsym
// Before glibc 2.34, dlsym is in a library that not every program loads. This is what it calls.
WEAK void *_dl_sym(void *handle, const char *name, void *caller);

// next_function gives the definition that this library's own hides. _dl_sym kills the process if there is none.
void *next_function(const char *name)
{
	return dlsym ? dlsym(RTLD_NEXT, name) : _dl_sym(RTLD_NEXT, name, next_function);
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

// glibc passes a constructor main's arguments, and musl passes nothing.
WEAK const char *gnu_get_libc_version(void);

__attribute__((constructor)) static void start(int argc, char **argv)
{
	static char own[VARIABLE_BYTES];
	static char *no_arguments[] = {"", NULL};
	bool has_arguments = gnu_get_libc_version && argc > 0;
	argv = has_arguments ? argv : no_arguments;

	find_real_functions();
	char **variable = find_variable(environ, PRELOAD);
	const char *library = variable ? remove_library(*variable, own) : NULL;
	if (!library)
		return;

	char *shown = *own ? own : NULL;
	if (is_go_program()) {
		// Go starts programs without the C library, so only the variable itself can reach them.
		char *indirect = shown ? NULL : variable_for_apptainer(argv, environ, library);
		if (indirect)
			shown = indirect;
		else if (!makes_containers(argv))
			return;
	}
	const char *entry = *variable;
	replace(environ, entry, shown);
	// Go reads the kernel's list, of which environ may by now be a copy.
	if (has_arguments)
		replace(argv + argc + 1, entry, shown);
	start_with_python(argv, library);
}
