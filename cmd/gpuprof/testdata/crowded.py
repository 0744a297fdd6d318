"""crowded.py SCENARIO OPERATORS...: a loop whose steps from the third on run so many operators each.

It prints how many MiB it grew by in them, at its peak and for good.
"""

import resource
import sys
import time

import torch

scenario, counts = sys.argv[1], [0, 0, 0, *map(int, sys.argv[2:]), 0, 0]
torch.set_num_threads(1)
weight = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)


def status(key):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) >> 10 for line in file if line.startswith(key))


def negate(x: torch.Tensor, times: int):
    for _ in range(times):
        x = x.neg()
    return x


if scenario == "in_one_call":
    negate = torch.jit.script(negate)
for step, count in enumerate(counts):
    if step == 1:
        before = status("VmRSS")
    if step == 1 and scenario == "rlimit":
        resource.setrlimit(resource.RLIMIT_AS, ((status("VmSize") + 50) << 20, resource.RLIM_INFINITY))
    if step == 1 and scenario == "cgroup":
        ballast = b"x" * ((680 - status("RssAnon")) << 20)  # Of 800 MiB.
    negate(weight.detach(), count)
    weight.sum().backward()
    time.sleep(0.02)
    optimizer.step()
print(status("VmHWM") - before, status("VmRSS") - before)
