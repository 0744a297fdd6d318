// Collectives, sends and receives.
// Each is a kernel that ends when its peers have reached theirs and its bytes have moved.
//
// Small broadcasts, sends and all-to-alls carry their data. In the others a rank gets its own input back, as if all
// had sent the same: kernels compute nothing, so a job could not have acted on the difference.
#include "communicator.h"

constexpr int64_t LATENCY_NS = 10000;
constexpr unsigned CHANNELS = 24, THREADS = 640; // A channel takes an SM.
constexpr size_t MOST_RETURNED = 64 << 10;

// A rank's share in one collective, send or receive.
struct Part {
	const char *kernel;
	Communicator *comm;
	void *stream;
	double link_bytes;

	int64_t *issued;
	Series *own;
	std::vector<Series *> peers;

	// The message goes out on arrival, and that of the source comes in once all have arrived.
	const void *outgoing = nullptr;
	void *incoming = nullptr;
	Series *source = nullptr;
	size_t message_bytes = 0;
	std::function<void()> effect;
};

static thread_local int group_depth;
static thread_local std::vector<Part> grouped;

static bool carries_data(const Part &part) { return part.message_bytes <= MOST_REALLY_SENT && !is_alone(); }

static bool is_point_to_point(const Part &part) { return part.issued != &part.comm->collectives; }

static void arrive(const Part &part, int64_t number, int64_t time)
{
	Arrival &own = (*part.own)[number];
	if (own.number == number)
		return;
	if (part.outgoing && carries_data(part))
		memcpy(own.message, part.outgoing, part.message_bytes);
	own.time = time;
	own.number = number;
}

// Returns when the last peer arrived, or 0 while one is missing. A process that is alone waits for nobody.
static int64_t last_arrival(const Part &part, int64_t number)
{
	int64_t last = (*part.own)[number].time;
	for (Series *peer : part.peers) {
		if ((*peer)[number].number == number)
			last = std::max(last, (*peer)[number].time);
		else if (!is_alone())
			return part.comm->is_aborted ? std::max(last, now()) : 0;
	}
	return last;
}

static void receive(const Part &part, int64_t number)
{
	if (part.incoming && carries_data(part))
		memcpy(part.incoming, (*part.source)[number].message, part.message_bytes);
	if (part.effect)
		part.effect();
}

static Rendezvous rendezvous_of(const std::vector<Part> &parts)
{
	std::vector<int64_t> numbers;
	for (const Part &part : parts)
		numbers.push_back(++*part.issued);
	return [parts, numbers](int64_t arrived) -> int64_t {
		Communicator *comm = parts[0].comm;
		if (!is_point_to_point(parts[0]) && numbers[0] == comm->fails_at)
			comm->has_failed = true;
		if (comm->has_failed)
			return comm->is_aborted ? std::max(arrived, now()) : 0;
		for (size_t i = 0; i < parts.size(); i++)
			arrive(parts[i], numbers[i], arrived);
		int64_t last = 0;
		for (size_t i = 0; i < parts.size(); i++) {
			int64_t time = last_arrival(parts[i], numbers[i]);
			if (!time)
				return 0;
			last = std::max(last, time);
		}
		for (size_t i = 0; i < parts.size(); i++)
			receive(parts[i], numbers[i]);
		return last;
	};
}

// A link sends and receives at once.
static int launch(const std::vector<Part> &parts)
{
	double sent = 0, received = 0;
	for (const Part &part : parts)
		(part.source ? received : sent) += part.link_bytes;
	Work work{
		.kind = Kind::Kernel,
		.name = parts[0].kernel,
		.ns = LATENCY_NS + int64_t(std::max(sent, received) / setting("SIMCARD_LINK_GBPS", 300)),
		.grid = {CHANNELS},
		.block = {THREADS},
		.sm_share = share_of_sms(CHANNELS),
		.meet_peers = [parts] { return rendezvous_of(parts); },
	};
	LaunchConfig config{.grid = work.grid, .block = work.block, .stream = parts[0].stream};
	return cuLaunchKernelEx(&config, function_of(work), nullptr, nullptr) ? NCCL_CUDA_ERROR : NCCL_SUCCESS;
}

// Only the outermost group launches. A communicator's sends and receives in it progress together, in one kernel, so
// that two ranks can each send first (NCCL's "Group Calls" and "Point-to-point communication").
static int end_group()
{
	if (group_depth == 0)
		return NCCL_INVALID_USAGE;
	if (--group_depth)
		return NCCL_SUCCESS;
	int status = NCCL_SUCCESS;
	while (!grouped.empty()) {
		Communicator *comm = grouped[0].comm;
		auto joins_first = [=](const Part &part) { return part.comm == comm && is_point_to_point(part); };
		auto end = grouped.begin() + 1;
		if (is_point_to_point(grouped[0]))
			end = std::stable_partition(grouped.begin(), grouped.end(), joins_first);
		status = launch({grouped.begin(), end}) ?: status;
		grouped.erase(grouped.begin(), end);
	}
	return status;
}

static int issue(const Part &part)
{
	if (!group_depth)
		return launch({part});
	if (is_point_to_point(part) && std::ranges::count(grouped, part.issued, &Part::issued) == Series::MOST_IN_GROUP)
		return NCCL_INVALID_USAGE;
	grouped.push_back(part);
	return NCCL_SUCCESS;
}

API int ncclGroupStart()
{
	group_depth++;
	return NCCL_SUCCESS;
}

API int ncclGroupEnd() { return end_group(); }

static size_t bytes_of(size_t count, unsigned type)
{
	constexpr size_t WIDTHS[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}; // By ncclDataType_t
	return type < std::size(WIDTHS) ? count * WIDTHS[type] : 0;
}

static Part collective(const char *kernel, double link_bytes, Communicator *comm, void *stream)
{
	Part part{kernel, comm, stream, link_bytes, &comm->collectives, &comm->board->collectives[comm->rank]};
	for (int rank = 0; rank < comm->size; rank++)
		part.peers.push_back(&comm->board->collectives[rank]);
	return part;
}

// Issues a collective that gives back so many copies of its input. The link carries the bytes so many times, by the
// factors of nccl-tests' bus bandwidth.
static int echo(const char *kernel, const void *from, void *to, size_t bytes, int copies, double times,
		Communicator *comm, void *stream)
{
	Part part = collective(kernel, bytes * times, comm, stream);
	if (from && to && bytes <= MOST_RETURNED)
		part.effect = [=] {
			for (int i = 0; i < copies; i++)
				memmove((char *)to + i * bytes, from, bytes);
		};
	return issue(part);
}

static int all_reduce(const void *from, void *to, size_t bytes, Communicator *comm, void *stream)
{
	if (!is_communicator(comm))
		return NCCL_INVALID_ARGUMENT;
	return echo("ncclDevKernel_AllReduce", from, to, bytes, 1, 2.0 * (comm->size - 1) / comm->size, comm, stream);
}

API int ncclAllReduce(const void *from, void *to, size_t count, int type, int, Communicator *comm, void *stream)
{
	return all_reduce(from, to, bytes_of(count, type), comm, stream);
}

API int ncclAllReduceConfig(const void *from, void *to, size_t count, int type, int, Communicator *comm, void *stream)
{
	return all_reduce(from, to, bytes_of(count, type), comm, stream);
}

API int ncclReduce(const void *from, void *to, size_t count, int type, int, int, Communicator *comm, void *stream)
{
	if (!is_communicator(comm))
		return NCCL_INVALID_ARGUMENT;
	return echo("ncclDevKernel_Reduce", from, to, bytes_of(count, type), 1, 1, comm, stream);
}

API int ncclReduceScatter(const void *from, void *to, size_t count, int type, int, Communicator *comm, void *stream)
{
	if (!is_communicator(comm))
		return NCCL_INVALID_ARGUMENT;
	return echo("ncclDevKernel_ReduceScatter", from, to, bytes_of(count, type), 1, comm->size - 1, comm, stream);
}

API int ncclAllGather(const void *from, void *to, size_t count, int type, Communicator *comm, void *stream)
{
	if (!is_communicator(comm))
		return NCCL_INVALID_ARGUMENT;
	size_t bytes = bytes_of(count, type);
	return echo("ncclDevKernel_AllGather", from, to, bytes, comm->size, comm->size - 1, comm, stream);
}

static bool has_rank(Communicator *comm, int rank) { return is_communicator(comm) && rank >= 0 && rank < comm->size; }

API int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, Communicator *comm, void *stream)
{
	if (!has_rank(comm, root))
		return NCCL_INVALID_ARGUMENT;
	Part part = collective("ncclDevKernel_Broadcast", bytes_of(count, type), comm, stream);
	part.outgoing = comm->rank == root ? from : nullptr;
	part.incoming = to;
	part.source = part.peers[root];
	part.message_bytes = bytes_of(count, type);
	return issue(part);
}

// NCCL's own calls ncclBroadcast too.
API int ncclBcast(void *buffer, size_t count, int type, int root, Communicator *comm, void *stream)
{
	return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

static Part point_to_point(size_t bytes, int peer, Communicator *comm, void *stream)
{
	double link_bytes = peer == comm->rank ? 0 : bytes;
	return {.kernel = "ncclDevKernel_SendRecv", .comm = comm, .stream = stream, .link_bytes = link_bytes,
		.message_bytes = bytes};
}

// A send waits for its receive, as the receive does for it.
static int send_to(int peer, const void *from, size_t bytes, Communicator *comm, void *stream)
{
	if (!has_rank(comm, peer))
		return NCCL_INVALID_ARGUMENT;
	Part part = point_to_point(bytes, peer, comm, stream);
	part.issued = &comm->sends[peer];
	part.own = &comm->board->sends[comm->rank][peer];
	part.peers = {&comm->board->receives[peer][comm->rank]};
	part.outgoing = from;
	return issue(part);
}

static int receive_from(int peer, void *to, size_t bytes, Communicator *comm, void *stream)
{
	if (!has_rank(comm, peer))
		return NCCL_INVALID_ARGUMENT;
	Part part = point_to_point(bytes, peer, comm, stream);
	part.issued = &comm->receives[peer];
	part.own = &comm->board->receives[comm->rank][peer];
	part.source = &comm->board->sends[peer][comm->rank];
	part.peers = {part.source};
	part.incoming = to;
	return issue(part);
}

API int ncclSend(const void *from, size_t count, int type, int peer, Communicator *comm, void *stream)
{
	return send_to(peer, from, bytes_of(count, type), comm, stream);
}

API int ncclRecv(void *to, size_t count, int type, int peer, Communicator *comm, void *stream)
{
	return receive_from(peer, to, bytes_of(count, type), comm, stream);
}

API int ncclAlltoAll(const char *from, char *to, size_t count, int type, Communicator *comm, void *stream)
{
	if (!is_communicator(comm))
		return NCCL_INVALID_ARGUMENT;
	size_t bytes = bytes_of(count, type);
	group_depth++;
	for (int peer = 0; peer < comm->size; peer++) {
		send_to(peer, from + peer * bytes, bytes, comm, stream);
		receive_from(peer, to + peer * bytes, bytes, comm, stream);
	}
	return end_group();
}
