// What the library's files share. See ../preload.go for what it is for.
//
// It is loaded into programs built for any glibc or musl, so it names no symbol version and uses little of either.
// What an exec calls may run after vfork or in a signal handler, and so neither allocates nor takes a lock.
#pragma once
#define _GNU_SOURCE

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define WEAK __attribute__((weak))
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define PRELOAD "LD_PRELOAD="
// The longest path of this library, and the longest LD_PRELOAD of the job's own that it will join.
enum { PATH_BYTES = 1024, OWN_BYTES = 8192, VARIABLE_BYTES = sizeof PRELOAD + OWN_BYTES + PATH_BYTES };

static inline bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline const char *base_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

// start.c
void *next_function(const char *name);
void *next_spawn_function(const char *name);

// variable.c
char **find_variable(char *const *env, const char *name_and_equals);
const char *remove_library(const char *variable, char without[VARIABLE_BYTES]);
bool add_library(char *const *env, char variable[VARIABLE_BYTES]);

// program.c
bool can_preload(int directory, const char *path, char *const *argv);
bool search_path(const char *name, char *path, size_t size);
bool is_go_program(void);

// containers.c
bool makes_containers(char *const *argv);
char *variable_for_apptainer(char *const *argv, char *const *env, const char *library);

// exec.c
void find_real_functions(void);

// imports.c
struct import {
	const char *name;
	// real is given the function that was imported. With no replacement, that is all.
	void **real, *replacement;
	bool is_redirected;
};
#define IMPORT(symbol, name) {symbol, (void **)&real_##name, name}
void redirect_imports(const char *library, struct import *imports, size_t count);

// ring.c
enum total {
	LAUNCHES,
	SYNCHRONIZES,
	SYNCHRONIZE_NS,
	PINNED_COPY_NS,
	PAGEABLE_COPY_NS,
	ALLOCATOR_NS,
	SEARCH_NS,
	FP32_FLOPS,
	TOTALS
};
// The hook's numbers for the mark of each total, and then for that of a wait.
extern int mark_numbers[TOTALS + 1];
void add_to_total(enum total total, int64_t amount);
void add_wait(int64_t began, int64_t ended);

// cuda.c
// An argument is passed on as a word, whatever its type.
typedef intptr_t word;
int64_t now(void);
void sample_line(enum total of);

// cublas.c
void count_matrix_products(void);

// python.c
void start_with_python(char *const *argv, const char *library);
