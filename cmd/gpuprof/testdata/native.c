// Takes as many steps as its first argument says, each as many microseconds long as its second.
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) static void advance(int microseconds)
{
	if (microseconds)
		usleep(microseconds);
}

int main(int argc, char **argv)
{
	usleep(300000);
	for (int left = atoi(argv[1]); left > 0; left--)
		advance(atoi(argv[2]));
}
