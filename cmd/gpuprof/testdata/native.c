// Takes as many steps as its first argument says, each as many microseconds long as its second.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) static void advance(int microseconds)
{
	if (microseconds)
		usleep(microseconds);
}

static double now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
	usleep(300000);
	int steps = atoi(argv[1]), microseconds = atoi(argv[2]);
	double began = now_ms();
	for (int left = steps; left > 0; left--)
		advance(microseconds);
	// As clock.py tells it.
	printf("unplanted %d %.2f\n", getpid(), now_ms() - began - steps * (microseconds / 1e3));
}
