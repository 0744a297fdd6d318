// Allocating memory. A card's memory is the host's, and takes no room until it is written.
#include "state.h"

static char *reserve(size_t bytes)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	void *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
	return address == MAP_FAILED ? nullptr : (char *)address;
}

// Every process on a card draws on the same memory.
static size_t free_bytes(int card)
{
	context(card);
	return std::max<int64_t>(card_bytes() - used_bytes(&state.cards[card]), 0);
}

static bool charge(int card, size_t bytes)
{
	if (card == HOST)
		return true;
	if (bytes > free_bytes(card))
		return false;
	context(card).bytes += bytes;
	return true;
}

static void refund(int card, size_t bytes)
{
	if (card != HOST)
		context(card).bytes -= bytes;
}

int cuMemGetInfo_v2(size_t *free, size_t *total)
{
	Lock lock(state.lock);
	*free = free_bytes(current_card);
	*total = card_bytes();
	return SUCCESS;
}

Block block_at(const void *address)
{
	Lock lock(state.lock);
	auto next = state.blocks.upper_bound((char *)address);
	if (next == state.blocks.begin())
		return {};
	auto [start, block] = *--next;
	return address < start + block.bytes ? block : Block{};
}

Memory simcardMemoryAt(const void *address, int *card)
{
	Block block = block_at(address);
	if (card)
		*card = std::max(block.card, 0);
	return !block.bytes ? Memory::Pageable : block.card == HOST ? Memory::Pinned : Memory::Device;
}

API int cuPointerGetAttribute(void **value, int attribute, void *address)
{
	enum { DEVICE_POINTER = 3 };
	if (attribute != DEVICE_POINTER)
		return NOT_SUPPORTED;
	*value = address;
	return block_at(address).bytes ? SUCCESS : INVALID_VALUE;
}

static int allocate(void **address, size_t bytes, int card)
{
	*address = nullptr;
	if (int error = sticky_error(); error || !bytes)
		return error;
	Lock lock(state.lock);
	context(current_card);
	if (!charge(card, bytes))
		return OUT_OF_MEMORY;
	*address = reserve(bytes);
	if (!*address)
		die("simcard: reserving addresses");
	state.blocks[(char *)*address] = {bytes, card};
	return SUCCESS;
}

static int release(void *address)
{
	Lock lock(state.lock);
	auto found = state.blocks.extract((char *)address);
	if (!found)
		return address ? INVALID_VALUE : SUCCESS;
	refund(found.mapped().card, found.mapped().bytes);
	munmap(address, found.mapped().bytes);
	return SUCCESS;
}

// Allocating and freeing are cuda.h's own example of calls that are unsafe during a capture.
static bool is_unsafe_now()
{
	Lock lock(state.lock);
	return is_forbidden_by_capture();
}

BODY allocate_on_card(void **address, size_t bytes)
{
	Call call(MAPPING_NS);
	return is_unsafe_now() ? CAPTURE_UNSUPPORTED : allocate(address, bytes, current_card);
}

BODY allocate_pinned(void **address, size_t bytes)
{
	return is_unsafe_now() ? CAPTURE_UNSUPPORTED : allocate(address, bytes, HOST);
}

BODY allocate_async(void **address, size_t bytes) { return allocate(address, bytes, current_card); }

// Freeing waits for the card, which is why empty_cache() and the allocator's retries are slow.
BODY free_on_card(void *address)
{
	if (!address)
		return SUCCESS;
	if (is_unsafe_now())
		return CAPTURE_UNSUPPORTED;
	if (int error = synchronize_card(std::max(block_at(address).card, 0)))
		return error;
	Call call(MAPPING_NS);
	return release(address);
}

int cuMemFreeHost(void *address)
{
	return is_unsafe_now() ? CAPTURE_UNSUPPORTED : synchronize_card() ?: release(address);
}

// The card has the room again at once. The addresses stay, since work that is still queued may write to them.
BODY free_async(void *address)
{
	Lock lock(state.lock);
	if (auto found = state.blocks.extract((char *)address))
		refund(found.mapped().card, found.mapped().bytes);
	return SUCCESS;
}

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned)
{
	Lock lock(state.lock);
	if (is_forbidden_by_capture())
		return CAPTURE_UNSUPPORTED;
	state.blocks[(char *)address] = {bytes, HOST};
	return SUCCESS;
}

int cuMemHostUnregister(void *address)
{
	Lock lock(state.lock);
	return state.blocks.erase((char *)address) ? SUCCESS : INVALID_VALUE;
}

// The rest is cuda.h's "Virtual Memory Management", which PyTorch's expandable segments use.
// Addresses cost the card nothing. A handle's memory is freed once it is released and no longer mapped.

struct AllocationProperties {
	int type, handle_types, location, card;
};

API int cuMemGetAllocationGranularity(size_t *bytes, const AllocationProperties *, int)
{
	*bytes = 2 << 20;
	return SUCCESS;
}

API int cuMemAddressReserve(void **address, size_t bytes)
{
	*address = reserve(bytes);
	return *address ? SUCCESS : OUT_OF_MEMORY;
}

API int cuMemAddressFree(void *address, size_t bytes) { return munmap(address, bytes) ? INVALID_VALUE : SUCCESS; }
API int cuMemSetAccess(void *, size_t) { return SUCCESS; }

BODY create_handle(Allocation **handle, size_t bytes, const AllocationProperties *properties)
{
	enum { ON_DEVICE = 1 };
	int card = !properties ? current_card : properties->location == ON_DEVICE ? properties->card : HOST;
	Lock lock(state.lock);
	if (!charge(card, bytes))
		return OUT_OF_MEMORY;
	state.handles.insert(*handle = new Allocation{bytes, card});
	return SUCCESS;
}

static void drop_reference(Allocation *handle)
{
	if (--handle->references)
		return;
	refund(handle->card, handle->bytes);
	state.handles.erase(handle);
	delete handle;
}

BODY release_handle(Allocation *handle)
{
	Lock lock(state.lock);
	if (!state.handles.count(handle))
		return INVALID_VALUE;
	drop_reference(handle);
	return SUCCESS;
}

BODY retain_handle(Allocation **handle, void *address)
{
	if (!(*handle = block_at(address).handle))
		return INVALID_VALUE;
	Lock lock(state.lock);
	(*handle)->references++;
	return SUCCESS;
}

API int cuMemMap(char *address, size_t bytes, size_t, Allocation *handle)
{
	Lock lock(state.lock);
	if (!state.handles.count(handle))
		return INVALID_VALUE;
	handle->references++;
	state.blocks[address] = {bytes, handle->card, handle};
	return SUCCESS;
}

API int cuMemUnmap(char *address, size_t bytes)
{
	Lock lock(state.lock);
	auto mapped = state.blocks.lower_bound(address);
	while (mapped != state.blocks.end() && mapped->first < address + bytes && mapped->second.handle) {
		drop_reference(mapped->second.handle);
		mapped = state.blocks.erase(mapped);
	}
	madvise(address, bytes, MADV_DONTNEED);
	return SUCCESS;
}
