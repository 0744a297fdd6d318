// NVML's figures for a card that is not scripted, from what really ran on it.
#pragma once
#include "cards.h"
#include "types.h"

#pragma GCC visibility push(hidden)
// Writes the fields that never change, as a line of a script.
void live_describe(int card, char *line, size_t size);
// Returns whether the script's field of this name is one that changes.
int live_figure(int card, const char *field, double *figure);
// Returns how many processes there are, which can be more than there is room for.
unsigned live_processes(int card, nvmlProcessInfo_t *list, unsigned room);
nvmlReturn_t live_metric(int card, nvmlGpmMetric_t *metric, int64_t from, int64_t to);
#pragma GCC visibility pop
