"""torch.compile on the simulated card, through Inductor and Triton."""

import unittest

import torch
from timeline import named, watched
from torch import nn


class Compiled(unittest.TestCase):
    def test_fused_kernels_run_in_both_passes_and_in_graphs(self):
        layer, batch = nn.Linear(64, 64).cuda(), torch.ones(32, 64, device="cuda")
        forward = torch.compile(lambda x: layer(x).relu().sin().sum(), mode="reduce-overhead")
        # Inductor warms up, records its graphs, and then replays them.
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            layer.zero_grad()
            with watched() as forward_runs:
                loss = forward(batch)
            with watched() as backward_runs:
                loss.backward()
            for runs in (forward_runs, backward_runs):
                self.assertTrue(named("triton_", runs), runs)
                self.assertTrue(named("gemm", runs), runs)
        self.assertFalse(torch._dynamo.utils.counters["inductor"]["cudagraph_skips"])


unittest.main(verbosity=2)
