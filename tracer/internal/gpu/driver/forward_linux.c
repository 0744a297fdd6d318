// This file defines every NVML function that go-nvml calls, as a forward to the library once that is loaded.
// go-nvml leaves them undefined, which ends the whole program at start under LD_BIND_NOW or -z now, and
// otherwise at a call to a function that the driver lacks.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { FUNCTION_NOT_FOUND = 13 };

// NVML takes only integers and pointers, so one signature can pass on any call.
#define PARAMETERS intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f, intptr_t g, intptr_t h

static __attribute__((noinline)) intptr_t forward(PARAMETERS, const char *name)
{
	intptr_t (*function)(PARAMETERS) = dlsym(RTLD_DEFAULT, name);
	if (function)
		return function(a, b, c, d, e, f, g, h);
	return strcmp(name, "nvmlErrorString") == 0 ? (intptr_t)"unknown error" : FUNCTION_NOT_FOUND;
}

// Hidden, so that dlsym and the library's own calls find the library's.
#define FORWARD(name) \
	__attribute__((visibility("hidden"))) intptr_t name(PARAMETERS) { return forward(a, b, c, d, e, f, g, h, #name); }

#include "names.inc"
