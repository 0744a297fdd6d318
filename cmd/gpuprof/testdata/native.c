// native STEPS MICROSECONDS [FUNCTION] takes steps of that length, once the function has a probe on it.
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BREAKPOINT = 0xcc };

__attribute__((noipa)) static void advance(int microseconds)
{
	if (microseconds)
		usleep(microseconds);
}

int main(int argc, char **argv)
{
	if (argc > 3) {
		void *code = strcmp(argv[3], "usleep") ? (void *)advance : (void *)usleep;
		// The probe may be a few instructions in.
		while (!memchr(code, BREAKPOINT, 16))
			poll(NULL, 0, 10);
	}
	poll(NULL, 0, 300);
	int microseconds = atoi(argv[2]);
	for (int left = atoi(argv[1]); left > 0; left--)
		advance(microseconds);
}
