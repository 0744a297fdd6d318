// A stand-in for CUPTI's one subscription, and for the way that Kineto gives it up. CUPTI_STATUS makes it fail.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MULTIPLE_SUBSCRIBERS = 39 };
atomic_int subscribed, awaiting_call, teardowns;

int cuptiSubscribe(void **subscriber, void *callback, void *data) {
	if (getenv("CUPTI_STATUS")) return atoi(getenv("CUPTI_STATUS"));
	return atomic_exchange(&subscribed, 1) ? MULTIPLE_SUBSCRIBERS : 0;
}

int cuptiUnsubscribe(void *subscriber) { return subscribed = 0; }

// CUPTI is finalized as a call to CUDA returns.
void call_cuda(void) {
	if (!awaiting_call) return;
	subscribed = 0;
	teardowns++;
	awaiting_call = 0;
}

static int is_teardown_set(void) {
	const char *value = getenv("TEARDOWN_CUPTI");
	return value && !strcmp(value, "1");
}

static void *await_call(void *unused) {
	for (awaiting_call = 1; awaiting_call;) usleep(100);
	usleep(20000);
	if (!is_teardown_set()) subscribed = 1;
	return NULL;
}

void *api(void) __asm__("_ZN9libkineto16CuptiActivityApi9singletonEv");
void *api(void) { return NULL; }

void tear_down(void *self) __asm__("_ZN9libkineto16CuptiActivityApi15teardownContextEv");
void tear_down(void *self) {
	pthread_t thread;
	if (is_teardown_set() && !pthread_create(&thread, NULL, await_call, NULL)) pthread_detach(thread);
}
