"""What PyTorch can do on one simulated card of 8 GiB."""

import os
import time
import unittest

import torch
from timeline import MS, named, watched
from torch import nn

CYCLES_PER_MS = 1_980_000
MIB = 1 << 20


def mebibytes(count):
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


class Kernels(unittest.TestCase):
    def test_sleep_plants_exact_time(self):
        with watched() as runs:
            torch.cuda._sleep(7 * CYCLES_PER_MS)
        self.assertEqual([(run.name, run.end - run.start) for run in runs], [("spin_kernel", 7 * MS)])

    def test_small_copies_and_fills_keep_their_values(self):
        self.assertEqual(torch.tensor([1, 2, 3]).cuda().clone().tolist(), [1, 2, 3])
        self.assertEqual(torch.full((3,), 2.5, device="cuda").tolist(), [2.5] * 3)

    def test_products_are_quicker_in_bf16(self):
        took = {}
        for kind in (torch.float32, torch.bfloat16):
            matrix = torch.empty(2048, 2048, dtype=kind, device="cuda")
            with watched() as runs:
                matrix @ matrix
            (product,) = named("gemm", runs)
            took[product.name] = product.end - product.start
        self.assertGreater(took["sgemm"], 5 * took["sm90_xmma_gemm"])

    def test_kernels_that_are_compiled_on_first_use_run(self):
        zeros = torch.zeros(1024, device="cuda")
        with watched() as runs:
            zeros.erfinv_()
        self.assertEqual(len(named("erfinv", runs)), 1)

    def test_graph_runs_its_kernels_at_each_replay(self):
        graph = torch.cuda.CUDAGraph()
        with watched() as captured, torch.cuda.graph(graph):
            torch.cuda._sleep(CYCLES_PER_MS)
        with watched() as replayed:
            graph.replay()
            graph.replay()
        self.assertEqual([len(named("spin", runs)) for runs in (captured, replayed)], [0, 2])


class Convolutions(unittest.TestCase):
    def train(self, side):
        model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64)).cuda()
        with watched() as runs:
            model(torch.empty(32, 64, side, side, device="cuda", requires_grad=True)).sum().backward()
        self.assertEqual(len(named("cudnn::bn_", runs)), 2)
        return named("implicit_gemm", runs)

    def test_three_passes_grow_with_the_image(self):
        small, large = self.train(32), self.train(64)
        self.assertEqual([run.name.split("_")[2] for run in small], ["fprop", "dgrad", "wgrad"])
        for quick, slow in zip(small, large, strict=True):
            self.assertGreater(slow.end - slow.start, 3 * (quick.end - quick.start))

    def test_benchmark_searches_once_for_each_shape(self):
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            first, again, other = self.train(40), self.train(40), self.train(48)
        self.assertEqual(len(again), 3)
        self.assertGreater(len(first), 15)
        self.assertEqual(len(other), len(first))
        self.assertGreaterEqual(first[1].launched, first[0].end, "the search blocks the host")


class Memory(unittest.TestCase):
    def fragment(self):
        """Leaves a small tensor inside each of ever larger blocks."""
        torch.cuda.empty_cache()
        kept = []
        for step in range(12):
            mebibytes(1056 + 2 * step)
            activations = mebibytes(1024 + 2 * step)
            kept.append(mebibytes(32))
            del activations

    def test_expandable_segments_cure_fragmentation(self):
        with self.assertRaisesRegex(torch.OutOfMemoryError, "total capacity of 8.00 GiB"):
            self.fragment()
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
        self.addCleanup(torch._C._accelerator_setAllocatorSettings, "expandable_segments:False")
        self.fragment()
        self.assertTrue(any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()))
        self.assertLess(torch.cuda.mem_get_info()[0], free - 1024 * MIB)
        with self.assertRaises(torch.OutOfMemoryError):
            mebibytes(8000)
        torch.cuda.empty_cache()
        self.assertEqual(torch.cuda.mem_get_info()[0], free)


class Errors(unittest.TestCase):
    def test_fault_comes_late_and_stays(self):
        one = torch.ones(1, device="cuda")
        with watched() as runs:
            torch.cuda._sleep(100 * CYCLES_PER_MS)
            with self.assertRaisesRegex(torch.AcceleratorError, "illegal memory access"):
                torch.cuda._sleep(-700)
                one.item()
        self.assertGreaterEqual(time.monotonic_ns(), runs[0].end)
        self.assertEqual([run.name for run in runs], ["spin_kernel"] * 2, "nothing runs after it")
        for later in (lambda: one + 1, torch.cuda.synchronize):
            self.assertRaisesRegex(torch.AcceleratorError, "illegal memory access", later)


# The fault ruins the process, so it is last, and nothing is cleaned up after it.
cases = (Kernels, Convolutions, Memory, Errors)
suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromTestCase, cases))
os._exit(not unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful())
