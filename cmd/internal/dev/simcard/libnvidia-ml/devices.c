// Reads the devices, and their fields.
#include "devices.h"

struct card devices[MAX_DEVICES], *cards[MAX_DEVICES];
unsigned device_count, listed_count;
int is_live;

char *text(const struct card *c, const char *field)
{
	static __thread char value[sizeof c->line];
	char key[64];
	snprintf(key, sizeof key, "\t%s=", field);
	const char *found = strstr(c->line, key), *start = found ? found + strlen(key) : "";
	snprintf(value, sizeof value, "%.*s", (int)strcspn(start, "\t"), start);
	return value;
}

double number(const struct card *c, const char *field)
{
	double figure;
	return is_live && live_figure(c - devices, field, &figure) ? figure : atof(text(c, field));
}

char *word(const struct card *c, const char *field, unsigned n)
{
	char *found = strtok(text(c, field), " ");
	while (found && n--)
		found = strtok(NULL, " ");
	return found;
}

static nvmlReturn_t load_live(void)
{
	if (is_live)
		return NVML_SUCCESS;
	device_count = listed_count = card_count();
	for (unsigned i = 0; i < listed_count; i++) {
		cards[i] = &devices[i];
		live_describe(i, devices[i].line, sizeof devices[i].line);
	}
	is_live = 1;
	return NVML_SUCCESS;
}

nvmlReturn_t load(void)
{
	const char *path = getenv("STANDIN_NVML_CARDS");
	if (!path && !is_alone())
		return load_live();
	FILE *file = path ? fopen(path, "r") : NULL;
	if (!file)
		return NVML_ERROR_UNINITIALIZED;
	struct card *c = devices;
	for (listed_count = 0; c < devices + MAX_DEVICES && fgets(c->line, sizeof c->line, file); c++)
		if (strncmp(c->line, "card", 4) == 0)
			cards[listed_count++] = c;
		else
			c->parent = cards[listed_count - 1];
	device_count = c - devices;
	fclose(file);
	return NVML_SUCCESS;
}

void count_reading(void)
{
	const char *path = getenv("STANDIN_NVML_READINGS");
	FILE *file = path ? fopen(path, "a") : NULL;
	if (file) {
		fputc('.', file);
		fclose(file);
	}
}
