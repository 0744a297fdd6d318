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

static bool is_spare_loadable(void)
{
	// After the launcher has gone, its pid may be another's.
	char name[32] = {0};
	syscall(SYS_readlinkat, AT_FDCWD, SPARE_PATH, name, sizeof name - 1);
	return starts_with(name, "/memfd:gpuprof-hook.so") && is_own(SPARE_PATH) &&
	       syscall(SYS_faccessat, AT_FDCWD, SPARE_PATH, R_OK) == 0;
}

// loadable_path is NULL where the loader would complain, as in a container with its own /tmp or as another user.
const char *loadable_path(void)
{
	if (is_file_loadable())
		return FILE_PATH;
	return is_spare_loadable() ? SPARE_PATH : NULL;
}

static const char *library_at(const char *entry, size_t length)
{
	const char *paths[] = {FILE_PATH, SPARE_PATH};
	for (size_t i = 0; i < COUNT(paths); i++)
		if (length > 0 && length == strlen(paths[i]) && starts_with(entry, paths[i]))
			return paths[i];
	return NULL;
}

// remove_library gives the path that it took out, or NULL. It leaves without empty for a variable that is to be unset.
const char *remove_library(const char *variable, char without[VARIABLE_BYTES])
{
	if (strlen(variable) >= VARIABLE_BYTES)
		return NULL;
	strcpy(without, variable);
	char *value = without + strlen(PRELOAD);
	for (char *entry = value, *end;; entry = end + 1) {
		end = entry + strcspn(entry, ": ");
		const char *library = library_at(entry, end - entry);
		if (library && entry > value)
			memmove(entry - 1, end, strlen(end) + 1);
		else if (library && *end)
			memmove(entry, end + 1, strlen(end));
		else if (library)
			*without = 0;
		if (library || !*end)
			return library;
	}
}

// add_library makes the variable for a program that is to start with env. It is false if env is best left alone.
bool add_library(char *const *env, char variable[VARIABLE_BYTES])
{
	char **own = find_variable(env, PRELOAD);
	// With the second, the loader lists a program's libraries for ldd.
	if (is_superseded || find_variable(env, "LD_TRACE_LOADED_OBJECTS=") || (own && strlen(*own) >= OWN_BYTES))
		return false;
	const char *library = loadable_path();
	if (!library)
		return false;
	*variable = 0;
	// It is there already in a copy of /proc/self/environ.
	if (own)
		remove_library(*own, variable);
	strcat(variable, *variable ? ":" : PRELOAD);
	strcat(variable, library);
	return true;
}
