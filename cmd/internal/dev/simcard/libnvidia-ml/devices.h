// NVML's devices. They are scripted by the file that $STANDIN_NVML_CARDS names, which tracertest writes and may replace
// at any time. Without that they are the cards of $SIMCARD_DIR, and their figures come from what ran on them.
#pragma once
#include "live.h"
#include "types.h"
#include <string.h>

#define MAX_DEVICES 32

struct card {
	char line[4096];
	struct card *parent;
	// counters are energy, NVLink TX and NVLink RX, as of counted_at.
	double counters[3], counted_at;
	int watched, xids_sent;
};

#pragma GCC visibility push(hidden)
// devices has each card followed by its MIG instances, and cards has the cards alone.
extern struct card devices[MAX_DEVICES], *cards[MAX_DEVICES];
extern unsigned device_count, listed_count;
extern int is_live;

nvmlReturn_t load(void);
// A field that the card lacks is empty. The text is valid until the next call.
char *text(const struct card *c, const char *field);
double number(const struct card *c, const char *field);
char *word(const struct card *c, const char *field, unsigned n);
// Adds a byte to the file that $STANDIN_NVML_READINGS names, so that a job can wait for its samples.
void count_reading(void);
#pragma GCC visibility pop

static inline double seconds(void) { return (double)now() / SECOND; }
static inline struct card *whole(struct card *c) { return c->parent ? c->parent : c; }
static inline int has(struct card *c, const char *fault) { return strcmp(text(whole(c), "Fault"), fault) == 0; }

#define REQUIRE(condition, error) \
	if (!(condition)) \
		return NVML_ERROR_##error
// CARD starts every function that takes a device.
#define CARD(c, device) \
	struct card *c = (struct card *)(device); \
	REQUIRE(!has(c, "lost"), GPU_IS_LOST)
// DISCRETE also starts those that a GB10 lacks.
#define DISCRETE(c, device) \
	CARD(c, device); \
	REQUIRE(!has(c, "unified"), NOT_SUPPORTED)
#define GIVE(out, value) return *(out) = (value), NVML_SUCCESS
