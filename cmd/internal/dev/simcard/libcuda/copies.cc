// Copies and memsets. Which of them block is from NVIDIA's "API synchronization behavior".
#include "state.h"

// Larger copies and memsets only take time, so that the card's memory stays untouched.
constexpr size_t MOST_REALLY_WRITTEN = 1 << 20;
// Up to this size, a copy from pageable memory is staged and does not block (Programming Guide, "Concurrent Execution
// between Host and Device").
constexpr size_t MOST_STAGED = 64 << 10;

constexpr int64_t LEAST_COPY_NS = 1500;
constexpr double PAGEABLE_BYTES_PER_NS = 10, PINNED_BYTES_PER_NS = 50, ON_CARD_BYTES_PER_NS = 1400;
constexpr double MEMSET_BYTES_PER_NS = 2800;

static bool is_on_card(const void *address)
{
	Block block = block_at(address);
	return block.bytes && block.card != HOST;
}

static Work transfer(Kind kind, const char *name, size_t bytes, double bytes_per_ns)
{
	return {.kind = kind, .name = name, .ns = LEAST_COPY_NS + int64_t(bytes / bytes_per_ns), .bytes = bytes};
}

// A test can give null addresses, and then nothing moves.
static int run_copy(Work work, void *to, const void *from, void *stream, bool blocks)
{
	Call call(LAUNCH_NS);
	size_t bytes = work.bytes;
	if (to && from && bytes <= MOST_REALLY_WRITTEN) {
		work.effect = [=] { memmove(to, from, bytes); };
		if (work.kind == Kind::CopyToCard && work.is_pageable) { // Its caller may reuse the source at once.
			std::string staged((char *)from, bytes);
			work.effect = [=] { staged.copy((char *)to, bytes); };
		}
	}
	OpRef op;
	return launch(work, stream, call, &op) ?: blocks ? wait_for(op) : SUCCESS;
}

static int upload(void *to, const void *from, size_t bytes, void *stream, bool is_async)
{
	if (!from || block_at(from).bytes) {
		Work work = transfer(Kind::CopyToCard, "Memcpy HtoD (Pinned)", bytes, PINNED_BYTES_PER_NS);
		return run_copy(work, to, from, stream, !is_async);
	}
	Work work = transfer(Kind::CopyToCard, "Memcpy HtoD (Pageable)", bytes, PAGEABLE_BYTES_PER_NS);
	work.is_pageable = true;
	return run_copy(work, to, from, stream, !is_async || bytes > MOST_STAGED);
}

// A copy to pageable memory blocks, whatever its size.
static int download(void *to, const void *from, size_t bytes, void *stream, bool is_async)
{
	if (block_at(to).bytes) {
		Work work = transfer(Kind::CopyToHost, "Memcpy DtoH (Pinned)", bytes, PINNED_BYTES_PER_NS);
		return run_copy(work, to, from, stream, !is_async);
	}
	Work work = transfer(Kind::CopyToHost, "Memcpy DtoH (Pageable)", bytes, PAGEABLE_BYTES_PER_NS);
	work.is_pageable = true;
	return run_copy(work, to, from, stream, true);
}

// A copy between cards' memory never blocks.
BODY copy_on_card_async(void *to, const void *from, size_t bytes, void *stream)
{
	Work work = transfer(Kind::CopyOnCard, "Memcpy DtoD", bytes, ON_CARD_BYTES_PER_NS);
	return run_copy(work, to, from, stream, false);
}

static int copy_by_address(void *to, const void *from, size_t bytes, void *stream, bool is_async)
{
	if (!is_on_card(from))
		return upload(to, from, bytes, stream, is_async);
	if (!is_on_card(to))
		return download(to, from, bytes, stream, is_async);
	return copy_on_card_async(to, from, bytes, stream);
}

BODY copy_any(void *to, const void *from, size_t bytes) { return copy_by_address(to, from, bytes, nullptr, false); }
BODY copy_to_card(void *to, const void *from, size_t bytes) { return upload(to, from, bytes, nullptr, false); }
BODY copy_to_host(void *to, const void *from, size_t bytes) { return download(to, from, bytes, nullptr, false); }
BODY copy_on_card(void *to, const void *from, size_t bytes) { return copy_on_card_async(to, from, bytes, nullptr); }

BODY copy_any_async(void *to, const void *from, size_t bytes, void *stream)
{
	return copy_by_address(to, from, bytes, stream, true);
}

BODY copy_to_card_async(void *to, const void *from, size_t bytes, void *stream)
{
	return upload(to, from, bytes, stream, true);
}

BODY copy_to_host_async(void *to, const void *from, size_t bytes, void *stream)
{
	return download(to, from, bytes, stream, true);
}

BODY copy_to_peer_async(void *to, void *, const void *from, void *, size_t bytes, void *stream)
{
	return copy_on_card_async(to, from, bytes, stream);
}

// For the copies that PyTorch never makes, and that only the probes' tests call.
BODY copy_nothing() { return copy_on_card(nullptr, nullptr, 0); }

// A memset never blocks.
template <typename Word> static int set_words(Word *to, Word value, size_t count, void *stream)
{
	Call call(LAUNCH_NS);
	Work work = transfer(Kind::Memset, "Memset", count * sizeof value, MEMSET_BYTES_PER_NS);
	if (to && work.bytes <= MOST_REALLY_WRITTEN)
		work.effect = [=] { std::fill_n(to, count, value); };
	return launch(work, stream, call);
}

BODY set_8(uint8_t *to, uint8_t value, size_t count) { return set_words(to, value, count, nullptr); }
BODY set_16(uint16_t *to, uint16_t value, size_t count) { return set_words(to, value, count, nullptr); }
BODY set_32(uint32_t *to, uint32_t value, size_t count) { return set_words(to, value, count, nullptr); }
BODY set_8_async(uint8_t *to, uint8_t value, size_t count, void *on) { return set_words(to, value, count, on); }
BODY set_16_async(uint16_t *to, uint16_t value, size_t count, void *on) { return set_words(to, value, count, on); }
BODY set_32_async(uint32_t *to, uint32_t value, size_t count, void *on) { return set_words(to, value, count, on); }
