// forks MIB CHILDREN EMPTY_GIB fills so much memory, maps more that it leaves empty, forks, and prints the pids.
// It then answers each letter of its input with a line, once it has done what that asks:
//
//	c  The children write to half of the pages, at random.
//	n  They fill as much new memory.
//	p  The parent writes to every page.
//	m  It maps and unmaps memory for three seconds, and answers with its longest wait, in microseconds.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static size_t size;

static char *map(size_t bytes) {
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	madvise(memory, bytes, MADV_NOHUGEPAGE);
	return memory;
}

static void child(char *data, int orders, int done) {
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	srand(getpid());
	memset(map(1 << 20), 1, 1 << 20); // Any real worker takes some faults as it starts.
	char order = 0;
	do {
		for (size_t at = 0; order == 'c' && at < size; at += getpagesize())
			if (rand() % 2)
				data[at]++;
		if (order == 'n')
			memset(map(size), 1, size);
	} while (write(done, "", 1) == 1 && read(orders, &order, 1) == 1);
	_exit(0);
}

static long microseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static long longest_wait(void) {
	long longest = 0;
	for (long end = microseconds() + 3000000, start; (start = microseconds()) < end; usleep(200)) {
		munmap(map(4096), 4096);
		long took = microseconds() - start;
		longest = took > longest ? took : longest;
	}
	return longest;
}

int main(int argc, char **argv) {
	size = atol(argv[1]) << 20;
	int children = atoi(argv[2]), orders[children][2], done[2];
	char *data = memset(map(size), 1, size), byte;
	map(atol(argv[3]) << 30);
	pipe(done);
	for (int i = 0; i < children; i++) {
		pipe(orders[i]);
		int pid = fork();
		if (pid == 0)
			child(data, orders[i][0], done[1]);
		read(done[0], &byte, 1);
		dprintf(1, "%d ", pid);
	}
	for (char order; dprintf(1, "\n") && read(0, &order, 1) == 1;) {
		if (order == 'p')
			memset(data, 2, size);
		else if (order == 'm')
			dprintf(1, "%ld", longest_wait());
		else
			for (int i = 0; i < children; i++)
				write(orders[i][1], &order, 1), read(done[0], &byte, 1);
	}
}
