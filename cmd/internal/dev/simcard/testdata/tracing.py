"""Holds CUPTI to cupti_callbacks.h and cupti_activity.h. Records are read by the offsets that those give."""

import ctypes
import struct
import time
import unittest
from collections import namedtuple
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p

from timeline import MS, watched

cuda, cupti = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libcupti.so.12")
INVALID_OPERATION, MAX_LIMIT_REACHED, QUEUE_EMPTY, MULTIPLE_SUBSCRIBERS = 7, 12, 18, 39
DRIVER_CALL, KERNEL, EXTERNAL = 4, 10, 39
DRIVER_DOMAIN, ENTER, EXIT, FORCED, CUSTOM_ID = 1, 0, 1, 1, 3
LAYOUTS = {
    DRIVER_CALL: (namedtuple("Call", "start end correlation"), "8x Q Q 8x I"),
    KERNEL: (namedtuple("Kernel", "start end correlation"), "16x Q Q 60x I"),
    EXTERNAL: (namedtuple("External", "id correlation"), "8x Q I"),
}

lent, returned, records, sites = [], [], {}, []


@CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
def lend(buffer, size, most_records):
    lent.append(ctypes.create_string_buffer(1024))
    buffer[0], size[0], most_records[0] = ctypes.addressof(lent[-1]), len(lent[-1]), 0


@CFUNCTYPE(None, c_void_p, c_uint, c_void_p, c_size_t, c_size_t)
def take_back(context, stream, buffer, size, valid):
    record = c_void_p()
    while not (status := cupti.cuptiActivityGetNextRecord(c_void_p(buffer), c_size_t(valid), byref(record))):
        kind = c_int.from_address(record.value).value
        make, layout = LAYOUTS[kind]
        records[kind].append(make(*struct.unpack(layout, ctypes.string_at(record, struct.calcsize(layout)))))
    returned.append((buffer, status))


@CFUNCTYPE(None, c_void_p, c_int, c_uint, POINTER(c_int))
def call_back(data, domain, call, site):
    sites.append((domain, site[0]))


def launch(ms):
    assert cuda.cuLaunchKernel(c_int64(ms * MS), 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0


def flush():
    assert cuda.cuCtxSynchronize() == cupti.cuptiActivityFlushAll(0) == 0


class Case(unittest.TestCase):
    def setUp(self):
        lent.clear(), returned.clear(), sites.clear()
        records.update({kind: [] for kind in LAYOUTS})
        self.addCleanup(cupti.cuptiFinalize)


class Callbacks(Case):
    def test_there_is_one_subscriber_until_it_leaves_or_cupti_detaches(self):
        subscriber = c_void_p()
        for leave in (lambda: cupti.cuptiUnsubscribe(subscriber), cupti.cuptiFinalize):
            self.assertEqual(cupti.cuptiSubscribe(byref(subscriber), call_back, None), 0)
            self.assertEqual(cupti.cuptiSubscribe(byref(c_void_p()), call_back, None), MULTIPLE_SUBSCRIBERS)
            self.assertEqual(leave(), 0)
        self.assertEqual(cupti.cuptiSubscribe(byref(subscriber), call_back, None), 0)

    def test_only_an_enabled_domain_is_called_back_on_entry_and_exit(self):
        subscriber = c_void_p()
        cupti.cuptiSubscribe(byref(subscriber), call_back, None)
        for is_on in (0, 1, 0):
            cupti.cuptiEnableDomain(is_on, subscriber, DRIVER_DOMAIN)
            launch(0)
        self.assertEqual(sites, [(DRIVER_DOMAIN, ENTER), (DRIVER_DOMAIN, EXIT)])


class Activity(Case):
    def enable(self, *kinds):
        cupti.cuptiActivityRegisterCallbacks(lend, take_back)
        for kind in kinds:
            self.assertEqual(cupti.cuptiActivityEnable(kind), 0)

    def test_a_flush_needs_buffers(self):
        self.assertEqual(cupti.cuptiActivityFlushAll(0), INVALID_OPERATION)

    def test_every_buffer_comes_back_and_has_only_what_was_enabled(self):
        launch(1)
        self.enable(KERNEL)
        for _ in range(20):
            launch(0)
        cupti.cuptiActivityDisable(KERNEL)
        launch(1)
        flush()
        self.assertEqual([len(records[KERNEL]), len(records[DRIVER_CALL])], [20, 0])
        self.assertGreater(len(lent), 1)
        self.assertEqual(returned, [(ctypes.addressof(buffer), MAX_LIMIT_REACHED) for buffer in lent])

    def test_a_kernel_has_its_true_length_and_the_id_of_its_call(self):
        self.enable(KERNEL, DRIVER_CALL)
        before = time.time_ns()
        with watched() as runs:
            launch(30), launch(50)
        flush()
        first, second = records[KERNEL]
        calls = {call.correlation: call for call in records[DRIVER_CALL]}
        self.assertLess(first.correlation, second.correlation)
        for kernel, run in zip(records[KERNEL], runs, strict=True):
            self.assertAlmostEqual((kernel.end - kernel.start) / (run.end - run.start), 1, delta=0.01)
            self.assertTrue(before < calls[kernel.correlation].start < kernel.start < time.time_ns())

    def test_a_call_has_the_innermost_external_id(self):
        self.enable(KERNEL, DRIVER_CALL, EXTERNAL)
        for outer_or_inner in (7, 8):
            cupti.cuptiActivityPushExternalCorrelationId(CUSTOM_ID, c_uint64(outer_or_inner))
        for status in (0, 0, QUEUE_EMPTY):
            launch(0)
            self.assertEqual(cupti.cuptiActivityPopExternalCorrelationId(CUSTOM_ID, None), status)
        flush()
        first, second, _ = records[KERNEL]
        self.assertEqual(records[EXTERNAL], [(8, first.correlation), (7, second.correlation)])

    def test_detaching_ends_the_recording(self):
        self.enable(KERNEL)
        cupti.cuptiFinalize()
        launch(0)
        self.assertEqual(lent, [])

    def test_work_that_has_not_ended_comes_back_only_by_force_and_has_no_times(self):
        # It is on a card of its own, since it lasts an hour.
        context = c_void_p()
        cuda.cuDevicePrimaryCtxRetain(byref(context), 1)
        cuda.cuCtxSetCurrent(context)
        self.enable(KERNEL)
        launch(3_600_000)
        cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
        cuda.cuCtxSetCurrent(context)
        cupti.cuptiActivityFlushAll(0)
        self.assertEqual(returned, [])
        cupti.cuptiActivityFlushAll(FORCED)
        self.assertEqual([(kernel.start, kernel.end) for kernel in records[KERNEL]], [(0, 0)])


unittest.main(verbosity=2)
