// Puts the library into LD_PRELOAD, and takes it out again so that the job's own value comes back exactly:
//
//	unset  LD_PRELOAD=LIBRARY
//	OWN    LD_PRELOAD=OWN:LIBRARY, where OWN may be empty
//
// It comes last, since sanitizers and allocators need to be first.
#include "preload.h"

#include <fcntl.h>
#include <sys/stat.h>

// preload.go writes over this, in each job's copy.
static volatile struct {
	// file is in the job's private directory. spare is the launcher's copy in memory, under /proc, or is empty.
	char file[PATH_BYTES], spare[PATH_BYTES];
} stamp = {.file = "the paths of gpuprof's hook"};

#define NAME "gpuprof-hook.so"
#define FILE_PATH ((const char *)stamp.file)
#define SPARE_PATH ((const char *)stamp.spare)

// find_variable gives the last entry with that name, as the loader takes it, or NULL.
char **find_variable(char *const *env, const char *name_and_equals)
{
	char *const *found = NULL;
	for (; env && *env; env++)
		if (starts_with(*env, name_and_equals))
			found = env;
	return (char **)found;
}

static bool is_own(const char *path)
{
	struct stat status;
	return syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       status.st_uid == syscall(SYS_geteuid);
}

static bool is_file_loadable(void)
{
	// Once a cleaner has removed the directory, which is two levels up, any user can make another of that name.
	char directory[PATH_BYTES];
	strcpy(directory, FILE_PATH);
	*strrchr(directory, '/') = 0;
	*strrchr(directory, '/') = 0;
	// X_OK fails on a file system that is mounted noexec.
	return is_own(directory) && syscall(SYS_faccessat, AT_FDCWD, FILE_PATH, R_OK | X_OK) == 0;
}

static bool is_a_spare(const char *path)
{
	char name[32] = {0};
	if (starts_with(path, "/proc/"))
		syscall(SYS_readlinkat, AT_FDCWD, path, name, sizeof name - 1);
	return starts_with(name, "/memfd:" NAME);
}

static bool is_spare_loadable(void)
{
	// After the launcher has gone, its pid may be another's.
	return is_a_spare(SPARE_PATH) && is_own(SPARE_PATH) && syscall(SYS_faccessat, AT_FDCWD, SPARE_PATH, R_OK) == 0;
}

// loadable_path is NULL where the loader would complain, as in a container with its own /tmp or as another user.
static const char *loadable_path(void)
{
	if (is_file_loadable())
		return FILE_PATH;
	return is_spare_loadable() ? SPARE_PATH : NULL;
}

// A match gives a path that lasts if an entry of LD_PRELOAD is what it looks for, or else NULL.
typedef const char *match(const char *entry);

static const char *this_library(const char *entry)
{
	if (strcmp(entry, FILE_PATH) == 0)
		return FILE_PATH;
	return *entry && strcmp(entry, SPARE_PATH) == 0 ? SPARE_PATH : NULL;
}

static const char *any_runs_library(const char *entry)
{
	return strcmp(base_name(entry), NAME) == 0 || is_a_spare(entry) ? NAME : NULL;
}

// remove_entry leaves variable empty if it is to be unset.
static const char *remove_entry(char *variable, match *matches)
{
	char *value = variable + strlen(PRELOAD);
	for (char *entry = value, *end; *variable; entry = end + 1) {
		end = entry + strcspn(entry, ": ");
		char separator = *end;
		*end = 0;
		const char *found = matches(entry);
		*end = separator;
		if (found && entry > value)
			memmove(entry - 1, end, strlen(end) + 1);
		else if (found && separator)
			memmove(entry, end + 1, strlen(end));
		else if (found)
			*variable = 0;
		if (found || !separator)
			return found;
	}
	return NULL;
}

// remove_library gives the path that it took out, or NULL. It leaves without empty for a variable that is to be unset.
const char *remove_library(const char *variable, char without[VARIABLE_BYTES])
{
	if (strlen(variable) >= VARIABLE_BYTES)
		return NULL;
	return remove_entry(strcpy(without, variable), this_library);
}

// add_library makes the variable for a program that is to start with env. It is false if env is best left alone.
bool add_library(char *const *env, char variable[VARIABLE_BYTES])
{
	char **own = find_variable(env, PRELOAD);
	// With the second, the loader lists a program's libraries for ldd.
	if (find_variable(env, "LD_TRACE_LOADED_OBJECTS=") || (own && strlen(*own) >= OWN_BYTES))
		return false;
	const char *library = loadable_path();
	if (!library)
		return false;
	strcpy(variable, own ? *own : "");
	// A Go program has kept this library there. In a run inside a run, it takes the outer one's place.
	while (remove_entry(variable, any_runs_library))
		continue;
	strcat(variable, *variable ? ":" : PRELOAD);
	strcat(variable, library);
	return true;
}
