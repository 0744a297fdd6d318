// Hands the library on to each program that this one starts, whatever environment it is given.
// The C library's ways to start one call each other directly, so each needs its own definition here.
#include "preload.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// These bound what is copied onto the stack. Past them, a program starts without the library.
enum { MAX_VARIABLES = 8192, MAX_COMMAND_BYTES = 24 * 1024 };

static struct {
	typeof(execve) *execve, *execvpe;
	typeof(fexecve) *fexecve;
	typeof(posix_spawn) *posix_spawn, *posix_spawnp;
	typeof(system) *system;
	typeof(popen) *popen;
} real;

// Another library's constructor may start a program before this one's has run, so each caller asks first.
void find_real_functions(void)
{
	if (real.popen)
		return;
	real.execve = next_function("execve");
	real.execvpe = next_function("execvpe");
	real.fexecve = next_function("fexecve");
	real.posix_spawn = next_spawn_function("posix_spawn");
	real.posix_spawnp = next_spawn_function("posix_spawnp");
	real.system = next_function("system");
	real.popen = next_function("popen");
}

// A call is one that starts a program, less its environment.
struct call {
	enum { EXEC, EXEC_FILE, EXEC_AT, SPAWN } kind;
	bool searches;
	int directory, flags;
	const char *path;
	char *const *argv;
	pid_t *pid;
	const posix_spawn_file_actions_t *actions;
	const posix_spawnattr_t *attributes;
};

static int make(const struct call *c, char *const *env)
{
	switch (c->kind) {
	case EXEC:
		return (c->searches ? real.execvpe : real.execve)(c->path, c->argv, env);
	case EXEC_FILE:
		return real.fexecve(c->directory, c->argv, env);
	case EXEC_AT:
		return syscall(SYS_execveat, c->directory, c->path, c->argv, env, c->flags);
	case SPAWN:
		return (c->searches ? real.posix_spawnp : real.posix_spawn)(
			c->pid, c->path, c->actions, c->attributes, c->argv, env);
	}
}

static bool takes_library(const struct call *c)
{
	char found[PATH_MAX];
	if (!c->searches || !c->path)
		return can_preload(c->directory, c->path, c->argv);
	return !search_path(c->path, found, sizeof found) || can_preload(AT_FDCWD, found, c->argv);
}

static int start_program(struct call c, char *const *env)
{
	find_real_functions();
	int saved_errno = errno;
	size_t count = 0;
	while (env && env[count])
		count++;
	char variable[VARIABLE_BYTES];
	bool adds = count <= MAX_VARIABLES && add_library(env, variable) && takes_library(&c);
	errno = saved_errno;
	if (!adds)
		return make(&c, env);

	char *hooked[count + 2];
	for (size_t i = 0; i < count; i++)
		hooked[i] = env[i];
	hooked[count] = hooked[count + 1] = NULL;
	char **own = find_variable(hooked, PRELOAD);
	*(own ? own : &hooked[count]) = variable;
	int result = make(&c, hooked);
	// xargs fills the room for arguments to within a few bytes.
	return (c.kind == SPAWN ? result : errno) == E2BIG ? make(&c, env) : result;
}

static int exec(const char *path, bool searches, char *const *argv, char *const *env)
{
	return start_program((struct call){EXEC, searches, AT_FDCWD, .path = path, .argv = argv}, env);
}

EXPORTED int execve(const char *path, char *const argv[], char *const env[]) { return exec(path, false, argv, env); }
EXPORTED int execvpe(const char *name, char *const argv[], char *const env[]) { return exec(name, true, argv, env); }
EXPORTED int execv(const char *path, char *const argv[]) { return exec(path, false, argv, environ); }
EXPORTED int execvp(const char *name, char *const argv[]) { return exec(name, true, argv, environ); }

EXPORTED int fexecve(int file, char *const argv[], char *const env[])
{
	return start_program((struct call){EXEC_FILE, .directory = file, .path = "", .argv = argv}, env);
}

EXPORTED int execveat(int directory, const char *path, char *const argv[], char *const env[], int flags)
{
	return start_program((struct call){EXEC_AT, false, directory, flags, path, argv}, env);
}

static int exec_list(const char *path, bool searches, bool has_env, const char *first, va_list rest)
{
	size_t count = 0;
	va_list counted;
	va_copy(counted, rest);
	for (const char *argument = first; argument; argument = va_arg(counted, char *))
		count++;
	va_end(counted);
	char *argv[count + 1];
	argv[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		argv[i] = va_arg(rest, char *);
	return exec(path, searches, argv, has_env ? va_arg(rest, char **) : environ);
}

#define DEFINE_EXEC_LIST(name, searches, has_env)                             \
	EXPORTED int name(const char *path, const char *first, ...)           \
	{                                                                     \
		va_list rest;                                                 \
		va_start(rest, first);                                        \
		int result = exec_list(path, searches, has_env, first, rest); \
		va_end(rest);                                                 \
		return result;                                                \
	}

DEFINE_EXEC_LIST(execl, false, false)
DEFINE_EXEC_LIST(execlp, true, false)
DEFINE_EXEC_LIST(execle, false, true)

#define DEFINE_SPAWN(name, searches)                                                                             \
	EXPORTED int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,               \
			  const posix_spawnattr_t *attributes, char *const argv[], char *const env[])            \
	{                                                                                                        \
		struct call call = {SPAWN, searches, AT_FDCWD, 0, path, argv, pid, actions, attributes};         \
		return start_program(call, env);                                                                 \
	}

DEFINE_SPAWN(posix_spawn, false)
DEFINE_SPAWN(posix_spawnp, true)

// Quoting makes a text up to four times as long.
static char *quote(char *end, const char *text)
{
	*end++ = '\'';
	for (; *text; text++)
		end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
	return stpcpy(end, "'");
}

// system and popen use environ, which other threads read. So their shell sets the variable, and then replaces itself
// with a shell that has the library. The result is the caller's to free, and is NULL if the command is to stay.
static char *through_second_shell(const char *command)
{
	find_real_functions();
	char variable[VARIABLE_BYTES];
	if (!command || strlen(command) > MAX_COMMAND_BYTES || !add_library(environ, variable))
		return NULL;
	char *text = malloc(4 * (strlen(variable) + strlen(command)) + 64);
	if (!text)
		return NULL;
	char *end = quote(stpcpy(text, "export "), variable);
	end = quote(stpcpy(end, "; exec /bin/sh -c "), command);
	stpcpy(end, " sh");
	return text;
}

EXPORTED int system(const char *command)
{
	char *longer = through_second_shell(command);
	int status = real.system(longer ? longer : command);
	free(longer);
	return status;
}

EXPORTED FILE *popen(const char *command, const char *mode)
{
	char *longer = through_second_shell(command);
	FILE *pipe = real.popen(longer ? longer : command, mode);
	free(longer);
	return pipe;
}
