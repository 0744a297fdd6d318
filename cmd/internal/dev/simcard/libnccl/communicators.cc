// Making communicators. They are never freed, since their kernels may still be queued.
#include "communicator.h"
#include <sys/random.h>

struct UniqueId {
	uint64_t number;
	char unused[120];
};

static std::mutex known_lock;
static auto &known = *new std::set<Communicator *>;

bool is_communicator(Communicator *comm)
{
	std::lock_guard lock(known_lock);
	return known.count(comm);
}

// Unlike NCCL's own, this does not wait for the other ranks.
static int join(Communicator **comm, const std::string &name, int rank, int size)
{
	if (rank < 0 || rank >= size || size > MAX_CARDS)
		return NCCL_INVALID_ARGUMENT;
	*comm = new Communicator{name, rank, size, (Board *)map_shared(name.c_str(), sizeof(Board))};
	std::lock_guard lock(known_lock);
	known.insert(*comm);
	return NCCL_SUCCESS;
}

static std::string name_of(const UniqueId &id) { return "comm-" + std::to_string(id.number); }

API int ncclGetUniqueId(UniqueId *id)
{
	*id = {};
	return getrandom(&id->number, sizeof id->number, 0) < 0 ? NCCL_CUDA_ERROR : NCCL_SUCCESS;
}

API int ncclCommInitRank(Communicator **comm, int size, UniqueId id, int rank)
{
	return join(comm, name_of(id), rank, size);
}

API int ncclCommInitRankConfig(Communicator **comm, int size, UniqueId id, int rank, void *)
{
	return join(comm, name_of(id), rank, size);
}

API int ncclCommInitRankScalable(Communicator **comm, int size, int rank, int, UniqueId *ids, void *)
{
	return join(comm, name_of(ids[0]), rank, size);
}

// Every rank of the parent must call this. Those of one color make a communicator, ranked by key and then by their
// rank in the parent. A rank with no color gets none (nccl.h).
API int ncclCommSplit(Communicator *parent, int color, int key, Communicator **comm, void *)
{
	enum { NO_COLOR = -1, POLL_US = 500 };
	struct Choice {
		int color, key;
	};
	if (!is_communicator(parent))
		return NCCL_INVALID_ARGUMENT;
	int64_t number = ++parent->splits;
	Arrival &own = parent->board->splits[parent->rank][number];
	*(Choice *)own.message = {color, key};
	own.number = number;

	int rank = 0, size = 0;
	for (int peer = 0; peer < parent->size; peer++) {
		Arrival &arrival = is_alone() ? own : parent->board->splits[peer][number];
		while (arrival.number != number)
			usleep(POLL_US);
		Choice choice = *(Choice *)arrival.message;
		if (choice.color != color)
			continue;
		size++;
		rank += std::pair(choice.key, peer) < std::pair(key, parent->rank);
	}
	*comm = nullptr;
	if (color == NO_COLOR)
		return NCCL_SUCCESS;
	return join(comm, parent->name + "-" + std::to_string(number) + "." + std::to_string(color), rank, size);
}

// Only for a process that is alone, which is all that the probes' tests need.
API int ncclCommGrow(Communicator *parent, int size, UniqueId *, int, Communicator **comm, void *)
{
	if (!is_alone() || !is_communicator(parent))
		return NCCL_INVALID_USAGE;
	return join(comm, parent->name, parent->rank, size);
}

// Kernels that are waiting for a peer then end.
API int ncclCommAbort(Communicator *comm)
{
	if (is_communicator(comm))
		comm->is_aborted = true;
	return NCCL_SUCCESS;
}

static int give(int *out, int value)
{
	*out = value;
	return NCCL_SUCCESS;
}

API int ncclCommCount(Communicator *comm, int *size) { return give(size, comm->size); }
API int ncclCommUserRank(Communicator *comm, int *rank) { return give(rank, comm->rank); }
API int ncclGetVersion(int *version) { return give(version, 22809); }
API const char *ncclGetLastError(Communicator *) { return ""; }

// A network's failure shows only here. Its operation never ends, and the job must abort the communicator (NCCL's
// "Error handling and communicator abort").
API int ncclCommGetAsyncError(Communicator *comm, int *error)
{
	return give(error, is_communicator(comm) && comm->has_failed ? NCCL_REMOTE_ERROR : NCCL_SUCCESS);
}

API const char *ncclGetErrorString(int error)
{
	if (error == NCCL_REMOTE_ERROR)
		return "remote process exited or there was a network error";
	if (error == NCCL_CUDA_ERROR)
		return "unhandled cuda error";
	return error ? "not valid on the simulated card" : "no error";
}

// PyTorch links to these too.
API int ncclCommFinalize() { return NCCL_SUCCESS; }
API int ncclCommDestroy() { return NCCL_SUCCESS; }
API int ncclCommRegister() { return NCCL_SUCCESS; }
API int ncclCommDeregister() { return NCCL_SUCCESS; }
API int ncclRedOpCreatePreMulSum() { return NCCL_SUCCESS; }
API int ncclRedOpDestroy() { return NCCL_SUCCESS; }
API int ncclCommInitAll() { return NCCL_INVALID_USAGE; }
API int ncclCommShrink() { return NCCL_INVALID_USAGE; }
API int ncclCommWindowRegister() { return NCCL_INVALID_USAGE; }
API int ncclCommWindowDeregister() { return NCCL_INVALID_USAGE; }
API int ncclGroupSimulateEnd() { return NCCL_INVALID_USAGE; }
API int ncclMemAlloc() { return NCCL_INVALID_USAGE; }
API int ncclMemFree() { return NCCL_INVALID_USAGE; }
