// A stand-in for libnccl.so.2, for what the real one cannot do without a GPU:
// make a communicator.
#include <stddef.h>
#include <stdlib.h>

struct unique_id {
	char bytes[128];
};

static int create(void **comm)
{
	*comm = malloc(1);
	return *comm == NULL;
}

int ncclCommInitRank(void **comm, int ranks, struct unique_id id, int rank) { return create(comm); }
int ncclCommSplit(void *parent, int color, int key, void **comm, void *config) { return create(comm); }
int ncclCommGrow(void *parent, int ranks, void *id, int rank, void **comm, void *config) { return create(comm); }
int ncclAllReduceConfig(void *from, void *to, size_t count, int type, int op, void *comm, void *stream, void *config) { return comm == NULL; }
int ncclAllReduce(void *from, void *to, size_t count, int type, int op, void *comm, void *stream) { return comm == NULL; }
int ncclReduce(void *from, void *to, size_t count, int type, int op, int root, void *comm, void *stream) { return comm == NULL; }
