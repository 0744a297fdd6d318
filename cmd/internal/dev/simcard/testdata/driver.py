"""Holds libcuda, NCCL and NVML to NVIDIA's documented behaviour, on three cards of 8 GiB.

No test bounds a time from above. To show that a call does not block, it is made behind a gate: a collective whose peer
never comes, and which ends only when its communicator is aborted.
"""

import contextlib
import ctypes
import os
import signal
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from unittest import mock

from timeline import MS, timeline, watched

cuda, nccl, nvml = map(ctypes.CDLL, ("libcuda.so.1", "libnccl.so.2", "libnvidia-ml.so.1"))
OUT_OF_MEMORY, INVALID_HANDLE, NOT_READY = 2, 400, 600
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURED_EVENT = 900, 901, 907
CAPTURE_MERGE, CAPTURE_UNMATCHED, CAPTURE_ISOLATION, CAPTURE_WRONG_THREAD = 902, 903, 905, 908
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
DISABLE_TIMING = 2
REMOTE_ERROR = 6
MIB, GIB = 1 << 20, 1 << 30


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


def made(function, *arguments, kind=c_void_p):
    """Calls a function whose first argument is its result."""
    result = kind()
    assert function(byref(result), *arguments) == 0, function.__name__
    return result


def launch(ms, stream=None):
    return cuda.cuLaunchKernel(c_int64(int(ms * MS)), 1, 1, 1, 1, 1, 1, 0, stream, None, None)


def all_reduce(communicator, stream=None):
    return nccl.ncclAllReduce(None, None, c_size_t(1), 0, 0, communicator, stream)


def two_ranks():
    name = made(nccl.ncclGetUniqueId, kind=UniqueId)
    return [made(nccl.ncclCommInitRank, 2, name, rank) for rank in range(2)]


@contextlib.contextmanager
def gate(stream=None):
    communicator, _ = two_ranks()
    all_reduce(communicator, stream)
    try:
        yield
    finally:
        nccl.ncclCommAbort(communicator)


def recorded(stream=None, flags=0):
    event = made(cuda.cuEventCreate, flags)
    assert cuda.cuEventRecord(event, stream) == 0
    return event


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor() as thread:
        return thread.submit(function, *arguments).result()


@contextlib.contextmanager
def another_process(action):
    """Runs the action in a process that is killed when the block ends."""
    done, tell = os.pipe()
    if not (pid := os.fork()):
        try:
            action()
            os.write(tell, b".")
            signal.pause()
        finally:
            os._exit(1)
    os.close(tell)
    assert os.read(done, 1)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


class Case(unittest.TestCase):
    def tearDown(self):
        self.assertEqual(cuda.cuCtxSynchronize(), 0)

    def assert_blocks(self, function, *arguments):
        with ThreadPoolExecutor() as thread, gate():
            call = thread.submit(function, *arguments)
            self.assertRaises(TimeoutError, call.result, 0.1)
        self.assertEqual(call.result(), 0)

    def assert_returns(self, function, *arguments):
        with ThreadPoolExecutor() as thread, gate():
            self.assertEqual(thread.submit(function, *arguments).result(120), 0)


class Streams(Case):
    def test_a_stream_runs_in_order_and_others_overlap_it(self):
        other = made(cuda.cuStreamCreate, 1)
        with watched() as runs:
            with gate():
                launch(2), launch(3), launch(5, other)
                self.assertEqual([cuda.cuStreamSynchronize(other), cuda.cuStreamQuery(None)], [0, NOT_READY])
            cuda.cuStreamSynchronize(None)
        beside, gated, first, second = runs
        self.assertEqual([run.end - run.start for run in (first, second, beside)], [2 * MS, 3 * MS, 5 * MS])
        self.assertEqual([first.start, second.start], [gated.end, first.end])
        self.assertLess(beside.end, gated.end)
        self.assertGreaterEqual(time.monotonic_ns(), second.end)

    def test_the_queue_holds_1024_launches(self):
        def launches(count):
            return sum(launch(0) for _ in range(count))

        self.assert_returns(launches, 1023)  # The gate is one more.
        cuda.cuCtxSynchronize()
        self.assert_blocks(launches, 1024)

    def test_a_launch_that_has_finished_frees_its_place_in_the_queue(self):
        other = made(cuda.cuStreamCreate, 1)
        self.assert_returns(lambda: sum(launch(0, other) for _ in range(3000)))

    def test_a_killed_process_leaves_its_timeline(self):
        with another_process(lambda: launch(1)) as pid:
            pass
        self.assertEqual([run.end - run.start for run in timeline(pid)], [MS])


class Copies(Case):
    """From "API synchronization behavior", in the driver's manual."""

    def setUp(self):
        self.card = made(cuda.cuMemAlloc_v2, c_size_t(MIB))
        self.pinned = made(cuda.cuMemHostAlloc, c_size_t(MIB), 0)
        self.pageable = ctypes.create_string_buffer(MIB)

    def tearDown(self):
        cuda.cuMemFree_v2(self.card)

    def test_which_block(self):
        card, pinned, pageable = self.card, self.pinned, self.pageable
        for expect, name, to, source, size in [
            (self.assert_returns, "HtoDAsync_v2", card, pinned, MIB),
            (self.assert_returns, "HtoDAsync_v2", card, pageable, 64 << 10),
            (self.assert_blocks, "HtoDAsync_v2", card, pageable, MIB),
            (self.assert_returns, "DtoHAsync_v2", pinned, card, MIB),
            (self.assert_blocks, "DtoHAsync_v2", pageable, card, 4),
            (self.assert_blocks, "Async", pageable, card, 4),
            (self.assert_blocks, "HtoD_v2", card, pinned, 4),
            (self.assert_blocks, "HtoD_v2", card, pageable, 4),
            (self.assert_blocks, "DtoH_v2", pinned, card, 4),
            (self.assert_returns, "DtoD_v2", card, card, 4),
        ]:
            with self.subTest(name, size=size, expect=expect.__name__):
                expect(getattr(cuda, "cuMemcpy" + name), to, source, c_size_t(size), None)
        self.assert_returns(cuda.cuMemsetD8_v2, card, 0, c_size_t(MIB))

    def test_a_staged_source_can_be_reused_at_once(self):
        with gate():
            self.pageable.value = b"first"
            cuda.cuMemcpyHtoDAsync_v2(self.card, self.pageable, c_size_t(6), None)
            self.pageable.value = b"later"
        cuda.cuMemcpyDtoH_v2(self.pageable, self.card, c_size_t(6))
        self.assertEqual(self.pageable.value, b"first")


class Events(Case):
    """From cuda.h's "Event Management"."""

    def test_one_completes_with_the_work_before_it(self):
        ms = c_float()
        with gate():
            before = recorded()
            launch(7)
            after = recorded()
            self.assertEqual(cuda.cuEventQuery(after), NOT_READY)
            self.assertEqual(cuda.cuEventElapsedTime(byref(ms), before, after), NOT_READY)
        self.assertEqual([cuda.cuEventSynchronize(after), cuda.cuEventQuery(after)], [0, 0])
        self.assertEqual([cuda.cuEventElapsedTime(byref(ms), before, after), ms.value], [0, 7])

    def test_one_ignores_later_work(self):
        event = recorded()
        self.assert_returns(cuda.cuEventSynchronize, event)

    def test_one_never_recorded_is_complete_but_has_no_time(self):
        never, untimed, timed = made(cuda.cuEventCreate, 0), recorded(flags=DISABLE_TIMING), recorded()
        self.assertEqual(cuda.cuEventQuery(never), 0)
        for event in (never, untimed):
            self.assertEqual(cuda.cuEventElapsedTime(byref(c_float()), event, timed), INVALID_HANDLE)

    def test_one_belongs_to_its_card(self):
        event = recorded()

        def record_on_card_1():
            cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 1))
            return cuda.cuEventRecord(event, None)

        self.assertEqual(on_another_thread(record_on_card_1), INVALID_HANDLE)

    def test_a_stream_waits_for_one_and_the_host_does_not(self):
        other = made(cuda.cuStreamCreate, 1)
        with watched() as runs:
            with gate():
                cuda.cuStreamWaitEvent(other, recorded(), 0)
                launch(1, other)
            cuda.cuStreamSynchronize(other)
        self.assertEqual(runs[1].start, runs[0].end)


class Captures(Case):
    """From cuda.h, on cuThreadExchangeStreamCaptureMode."""

    def capturing(self, mode, action):
        """Gives the status of the action and of the capture's end."""
        self.stream, self.graph = made(cuda.cuStreamCreate, 1), c_void_p()
        self.assertEqual(cuda.cuStreamBeginCapture_v2(self.stream, mode), 0)
        return action(), cuda.cuStreamEndCapture(self.stream, byref(self.graph))

    def test_work_runs_only_when_the_graph_is_launched(self):
        with watched() as runs:
            self.assertEqual(self.capturing(GLOBAL, lambda: launch(3, self.stream)), (0, 0))
        self.assertEqual(runs, [])
        with watched() as runs:
            cuda.cuGraphLaunch(self.graph, None)
        self.assertEqual([run.end - run.start for run in runs], [3 * MS])

    def test_who_may_make_an_unsafe_call(self):
        earlier = recorded()
        calls = {
            "query": lambda: cuda.cuEventQuery(earlier),
            "allocate": lambda: cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(1)),
            "pin": lambda: cuda.cuMemHostAlloc(byref(c_void_p()), c_size_t(1), 0),
        }

        def in_mode(mode, call):
            previous = c_int(mode)
            cuda.cuThreadExchangeStreamCaptureMode(byref(previous))
            status = call()
            cuda.cuThreadExchangeStreamCaptureMode(byref(previous))
            return status

        for capture_mode, is_own_thread, thread_mode, is_allowed in [
            (GLOBAL, True, GLOBAL, False),
            (GLOBAL, False, GLOBAL, False),
            (GLOBAL, False, THREAD_LOCAL, True),
            (GLOBAL, True, THREAD_LOCAL, False),
            (GLOBAL, True, RELAXED, True),
            (THREAD_LOCAL, True, GLOBAL, False),
            (THREAD_LOCAL, False, GLOBAL, True),
            (RELAXED, True, GLOBAL, True),
        ]:
            for name, call in calls.items():
                action = partial(in_mode, thread_mode, call)
                with self.subTest(name, capture=capture_mode, own=is_own_thread, thread=thread_mode):
                    got = self.capturing(
                        capture_mode, action if is_own_thread else partial(on_another_thread, action)
                    )
                    self.assertEqual(
                        got, (0, 0) if is_allowed else (CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED)
                    )

    def test_nobody_may_ask_after_captured_work(self):
        for action, error in [
            (lambda: cuda.cuEventQuery(recorded(self.stream)), CAPTURED_EVENT),
            (lambda: cuda.cuStreamSynchronize(self.stream), CAPTURE_UNSUPPORTED),
            (cuda.cuCtxSynchronize, CAPTURE_UNSUPPORTED),
        ]:
            self.assertEqual(self.capturing(RELAXED, action), (error, CAPTURE_INVALIDATED))

    def test_one_waits_for_nothing_outside_it(self):
        earlier, other = recorded(), made(cuda.cuStreamCreate, 1)

        def wait_for(event, flags=0):
            return self.capturing(RELAXED, lambda: cuda.cuStreamWaitEvent(self.stream, event, flags))

        self.assertEqual(wait_for(earlier), (CAPTURE_ISOLATION, CAPTURE_INVALIDATED))
        self.assertEqual(wait_for(earlier, flags=1), (0, 0))
        cuda.cuStreamBeginCapture_v2(other, RELAXED)
        self.assertEqual(wait_for(recorded(other)), (CAPTURE_MERGE, CAPTURE_INVALIDATED))
        cuda.cuStreamEndCapture(other, byref(c_void_p()))

    def test_one_ends_on_the_stream_and_thread_that_began_it(self):
        other, graph = made(cuda.cuStreamCreate, 1), byref(c_void_p())

        def end_on_a_joined_stream():
            cuda.cuStreamWaitEvent(other, recorded(self.stream), 0)
            return cuda.cuStreamEndCapture(other, graph)

        def end_on_another_thread():
            return on_another_thread(cuda.cuStreamEndCapture, self.stream, graph)

        self.assertEqual(self.capturing(GLOBAL, end_on_a_joined_stream)[0], CAPTURE_UNMATCHED)
        self.assertEqual(self.capturing(GLOBAL, end_on_another_thread)[0], CAPTURE_WRONG_THREAD)
        self.assertEqual(self.capturing(RELAXED, end_on_another_thread)[0], 0)


class Memory(Case):
    def free(self):
        return made(cuda.cuMemGetInfo_v2, byref(c_size_t()), kind=c_size_t).value

    def test_processes_share_it_and_running_out_is_not_sticky(self):
        address, free = c_void_p(), self.free()
        with another_process(lambda: made(cuda.cuMemAlloc_v2, c_size_t(4 * GIB))):
            self.assertLess(self.free(), free - 4 * GIB, "its context takes some too")
            self.assertEqual(cuda.cuMemAlloc_v2(byref(address), c_size_t(4 * GIB)), OUT_OF_MEMORY)
        self.assertEqual(cuda.cuMemAlloc_v2(byref(address), c_size_t(4 * GIB)), 0)
        self.assert_blocks(cuda.cuMemFree_v2, address)
        self.assertEqual(self.free(), free)

    def test_a_free_waits_for_the_card_that_has_the_memory(self):
        address = made(cuda.cuMemAlloc_v2, c_size_t(MIB))

        def free_from_card_1():
            cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 1))
            return cuda.cuMemFree_v2(address)

        self.assert_blocks(free_from_card_1)

    def test_a_handle_lasts_until_it_is_released_and_unmapped(self):
        free, size = self.free(), c_size_t(GIB)
        address = made(cuda.cuMemAddressReserve, c_size_t(100 * GIB))
        handle = made(cuda.cuMemCreate, size, (c_int * 8)(1, 0, 1, 0))
        cuda.cuMemMap(address, size, None, handle)
        cuda.cuMemRelease(handle)
        self.assertEqual(self.free(), free - GIB)
        cuda.cuMemUnmap(address, size)
        self.assertEqual(self.free(), free)


class Collectives(Case):
    def test_one_runs_until_its_last_peer_has_arrived(self):
        (first, second), other = two_ranks(), made(cuda.cuStreamCreate, 1)
        with watched() as runs:
            all_reduce(first)
            self.assertEqual(cuda.cuStreamQuery(None), NOT_READY)
            launch(20, other)
            all_reduce(second, other)
            cuda.cuCtxSynchronize()
        delay, early, late = runs[0], *sorted(runs[1:])
        self.assertLess(early.start, delay.start)
        self.assertGreater(early.end, delay.end)
        self.assertEqual(early.end, late.end)

    def test_a_networks_failure_shows_later_and_lasts_until_an_abort(self):
        def async_error():
            error = c_int()
            self.assertEqual(nccl.ncclCommGetAsyncError(first, byref(error)), 0)
            return error.value

        with mock.patch.dict(os.environ, SIMCARD_NCCL_FAILS_AT="2"):
            (first, second), other = two_ranks(), made(cuda.cuStreamCreate, 1)
        all_reduce(first), all_reduce(second, other)
        self.assertEqual([cuda.cuCtxSynchronize(), async_error()], [0, 0])
        with gate():
            self.assertEqual([all_reduce(first), all_reduce(second, other), async_error()], [0, 0, 0])
        while async_error() != REMOTE_ERROR:
            self.assertEqual(cuda.cuStreamQuery(None), NOT_READY)
        self.assertEqual([cuda.cuStreamQuery(None), cuda.cuStreamQuery(other)], [NOT_READY] * 2)
        nccl.ncclCommAbort(first), nccl.ncclCommAbort(second)

    def test_only_the_outermost_group_launches(self):
        first, second = two_ranks()
        nccl.ncclGroupStart(), nccl.ncclGroupStart()
        all_reduce(first)
        nccl.ncclGroupEnd()
        self.assertEqual(cuda.cuStreamQuery(None), 0)
        nccl.ncclGroupEnd()
        self.assertEqual(cuda.cuStreamQuery(None), NOT_READY)
        all_reduce(second, made(cuda.cuStreamCreate, 1))

    def test_a_group_that_the_card_cannot_hold_is_refused(self):
        def send_33():
            first, _ = two_ranks()
            nccl.ncclGroupStart()
            return [nccl.ncclSend(None, c_size_t(1), 0, 1, first, None) for _ in range(33)]

        self.assertEqual(on_another_thread(send_33), [0] * 32 + [5])


class Management(Case):
    """From nvml.h."""

    @classmethod
    def setUpClass(cls):
        assert nvml.nvmlInit_v2() == 0
        cls.cards = [c_void_p() for _ in range(3)]
        for index, card in enumerate(cls.cards):
            nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(card))

    def busy_pct(self, card):
        rates = (c_uint * 2)()
        self.assertEqual(nvml.nvmlDeviceGetUtilizationRates(self.cards[card], rates), 0)
        return rates[0]

    def test_kernels_make_a_card_busy_and_copies_do_not(self):
        def work():
            launch(600_000)
            cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 2))
            cuda.cuMemcpyHtoDAsync_v2(None, None, c_size_t(3000 * GIB), None)

        with another_process(work):
            time.sleep(1.1)
            self.assertEqual([self.busy_pct(0), self.busy_pct(2)], [100, 0])

    def test_a_card_that_waits_for_its_peers_is_busy(self):
        def wait():
            cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 1))
            all_reduce(two_ranks()[0])

        with another_process(wait):
            deadline = time.monotonic() + 120
            while self.busy_pct(1) < 90:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.1)

    def test_processes_and_their_memory(self):
        class Process(ctypes.Structure):
            _fields_ = [("pid", c_uint), ("bytes", c_uint64), ("instances", c_uint * 2)]

        def listed():
            processes, count = (Process * 16)(), c_uint(16)
            nvml.nvmlDeviceGetComputeRunningProcesses_v3(self.cards[0], byref(count), processes)
            return {process.pid: process.bytes for process in processes[: count.value]}

        with another_process(lambda: made(cuda.cuMemAlloc_v2, c_size_t(2 * GIB))) as pid:
            memory = (c_uint64 * 3)()
            nvml.nvmlDeviceGetMemoryInfo(self.cards[0], memory)
            total, free, used = memory
            self.assertEqual(listed()[pid] // GIB, 2)
            self.assertEqual([total, used, free], [8 * GIB, sum(listed().values()), total - used])
        self.assertNotIn(pid, listed())


unittest.main(verbosity=2)
