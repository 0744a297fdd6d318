// How CUPTI watches the driver. NVIDIA's own interface for this is private.
#pragma once
#include "work.h"

enum class Domain { Driver = 1, Runtime = 2 }; // As CUpti_CallbackDomain

struct ApiCall {
	Domain domain;
	uint32_t id; // CUPTI's callback id
	uint32_t correlation;
	int64_t start, end;
};

// When and where a piece of work ran, and which call launched it.
struct Execution {
	int card;
	uint32_t stream, correlation;
	int64_t start, end;
};

struct Tracer {
	void (*entered)(const ApiCall &);
	void (*left)(const ApiCall &);
	// Runs under the driver's lock, as soon as the work's end is known.
	void (*scheduled)(const Work &, const Execution &);
};

#pragma GCC visibility push(default)
extern "C" {
void simcardSetTracer(const Tracer *tracer);
void simcardEnterCall(Domain domain, uint32_t id);
void simcardLeaveCall();
}
#pragma GCC visibility pop

// Shows a call to the tracer. One that is made inside another stays hidden, as the runtime's calls to the driver do.
struct Traced {
	Traced(Domain domain, uint32_t id) { simcardEnterCall(domain, id); }
	~Traced() { simcardLeaveCall(); }
};
