// Makes CUPTI's activity records, for calls and for the work that they launch.
#include "session.h"
#include <pthread.h>

// Each thread's stacks of the ids that its client gave to what it is doing.
static thread_local std::vector<uint64_t> external_ids[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id)
{
	external_ids[kind].push_back(id);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t *id)
{
	if (external_ids[kind].empty())
		return CUPTI_ERROR_QUEUE_EMPTY;
	if (id)
		*id = external_ids[kind].back();
	external_ids[kind].pop_back();
	return CUPTI_SUCCESS;
}

// Returns a record of zeros to fill in, or null if none is wanted.
static Record *add_record(CUpti_ActivityKind kind, uint32_t correlation)
{
	auto enabled = session.kinds.find(kind);
	if (enabled == session.kinds.end() || correlation <= enabled->second)
		return nullptr;
	if (session.buffers.empty() || session.buffers.back().is_full()) {
		Buffer buffer{};
		size_t most_records;
		if (session.request_buffer)
			session.request_buffer((uint8_t **)&buffer.records, &buffer.bytes, &most_records);
		if (!buffer.records || buffer.is_full())
			return nullptr;
		session.buffers.push_back(buffer);
	}
	Buffer &buffer = session.buffers.back();
	Record *record = &buffer.records[buffer.count++];
	memset((void *)record, 0, sizeof *record);
	record->kind = kind;
	return record;
}

// A call's external ids come just before it.
void record_call(const ApiCall &call)
{
	std::lock_guard lock(session_lock);
	if (session.unrecorded_calls.count({call.domain, call.id}))
		return;
	for (int kind = 0; kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; kind++) {
		if (external_ids[kind].empty())
			continue;
		if (Record *record = add_record(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, call.correlation)) {
			record->external.externalKind = CUpti_ExternalCorrelationKind(kind);
			record->external.externalId = external_ids[kind].back();
			record->external.correlationId = call.correlation;
		}
	}
	auto kind = call.domain == Domain::Runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
	if (Record *record = add_record(kind, call.correlation)) {
		record->call.cbid = call.id;
		record->call.start = call.start;
		record->call.end = call.end;
		record->call.processId = getpid();
		record->call.threadId = pthread_self(); // CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT
		record->call.correlationId = call.correlation;
	}
}

template <typename Activity> static void place(Activity &activity, const Execution &execution)
{
	activity.start = execution.start;
	activity.end = execution.end;
	activity.deviceId = execution.card;
	activity.contextId = execution.card + 1;
	activity.streamId = execution.stream;
	activity.correlationId = execution.correlation;
}

static void describe_kernel(CUpti_ActivityKernel9 &kernel, const Work &work)
{
	kernel.name = work.name;
	kernel.registersPerThread = 32;
	kernel.gridX = work.grid.x;
	kernel.gridY = work.grid.y;
	kernel.gridZ = work.grid.z;
	kernel.blockX = work.block.x;
	kernel.blockY = work.block.y;
	kernel.blockZ = work.block.z;
}

static void describe_copy(CUpti_ActivityMemcpy5 &copy, const Work &work)
{
	auto host = work.is_pageable ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
	copy.bytes = work.bytes;
	copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
	copy.srcKind = copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
	if (work.kind == Kind::CopyToCard) {
		copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
		copy.srcKind = host;
	} else if (work.kind == Kind::CopyToHost) {
		copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
		copy.dstKind = host;
	}
}

void record_work(const Work &work, const Execution &execution)
{
	std::lock_guard lock(session_lock);
	if (work.kind == Kind::Kernel) {
		if (Record *record = add_record(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, execution.correlation)) {
			place(record->kernel, execution);
			describe_kernel(record->kernel, work);
		}
	} else if (work.kind == Kind::Memset) {
		if (Record *record = add_record(CUPTI_ACTIVITY_KIND_MEMSET, execution.correlation)) {
			place(record->memset, execution);
			record->memset.bytes = work.bytes;
			record->memset.memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
		}
	} else if (Record *record = add_record(CUPTI_ACTIVITY_KIND_MEMCPY, execution.correlation)) {
		place(record->copy, execution);
		describe_copy(record->copy, work);
	}
}
