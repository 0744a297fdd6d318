// The native side of the hook's ring of marks, which ring.py makes. It numbers the slots, and stores what cuda.c sees.
//
// Any thread may call it without the GIL, and none ever waits in it.
#include "python.h"

// These are as in tracer/internal/marks/ring_linux.go.
enum { SLOTS = 1 << 15, NATIVE_FLAG = 1 << 30 };
struct slot {
	int64_t time;
	uint32_t text, thread;
	int64_t sequence, about, value;
};

// A thread's short waits are stored as one, which ends with the last and is as long as all of them. So there are
// about a thousand in a second at most.
enum { SHORT_NS = 1000000 };
// The recorder takes no mark from long ago.
enum { OLDEST_NS = 100000000 };

int mark_numbers[TOTALS + 1];
static const volatile int64_t *is_accepted;
static struct slot *slots;
static int64_t sequence, totals[TOTALS];

static bool is_locked;
static struct {
	void *thread;
	uint32_t id;
	int64_t ns, ended;
} unstored;

static int64_t take_sequence(void) { return __atomic_add_fetch(&sequence, 1, __ATOMIC_RELAXED); }

static void store(int number, uint32_t thread, int64_t time, int64_t value)
{
	if (!slots || !*is_accepted)
		return;
	int64_t taken = take_sequence();
	struct slot *slot = &slots[taken % SLOTS];
	slot->time = slot->about = time;
	slot->text = number | NATIVE_FLAG;
	slot->thread = thread;
	slot->value = value;
	__atomic_store_n(&slot->sequence, taken, __ATOMIC_RELEASE);
}

static bool try_lock(void) { return !__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE); }

static void unlock(void) { __atomic_clear(&is_locked, __ATOMIC_RELEASE); }

static void store_wait(int64_t now)
{
	int64_t ended = unstored.ended > now - OLDEST_NS ? unstored.ended : now - OLDEST_NS;
	if (unstored.ns)
		store(mark_numbers[TOTALS], unstored.id, ended, unstored.ns);
	unstored.ns = 0;
}

void add_wait(int64_t began, int64_t ended)
{
	void *thread = __builtin_thread_pointer();
	if (!try_lock()) {
		store(mark_numbers[TOTALS], syscall(SYS_gettid), ended, ended - began);
		return;
	}
	if (thread != unstored.thread || began - unstored.ended > SHORT_NS) {
		store_wait(began);
		unstored.thread = thread;
		unstored.id = syscall(SYS_gettid);
	}
	unstored.ns += ended - began;
	unstored.ended = ended;
	if (unstored.ns >= SHORT_NS)
		store_wait(ended);
	unlock();
}

void add_to_total(enum total total, int64_t amount) { __atomic_add_fetch(&totals[total], amount, __ATOMIC_RELAXED); }

// next_sequence(now) numbers the slot of a mark. What came before the mark is stored first, and so is in its phase.
static PyObject *next_sequence(PyObject *self, PyObject *time)
{
	if (unstored.ns && try_lock()) {
		store_wait(PyLong_AsLong(time));
		unlock();
	}
	for (int total = 0; total < TOTALS; total++)
		if (totals[total])
			store(mark_numbers[total], 0, PyLong_AsLong(time),
			      __atomic_exchange_n(&totals[total], 0, __ATOMIC_RELAXED));
	return PyLong_FromLong(take_sequence());
}

// share_ring(accepted, slots) takes two addresses in a new ring, or zeros in a forked child that has none yet.
static PyObject *share_ring(PyObject *self, PyObject *arguments)
{
	size_t accepted_at, slots_at;
	if (!PyArg_ParseTuple(arguments, "nn", &accepted_at, &slots_at))
		return NULL;
	is_accepted = (void *)accepted_at;
	slots = (void *)slots_at;
	sequence = unstored.ns = unstored.ended = 0;
	unlock();
	return Py_BuildValue("");
}

PyMethodDef next_sequence_method = {"next_sequence", next_sequence, METH_O, NULL};
PyMethodDef share_ring_method = {"share_ring", share_ring, METH_VARARGS, NULL};
