"""What jobs do with their functions, which must work as well once those are marked."""

import functools
import inspect
import pickle
import signal
import subprocess
import sys

import cloudpickle
import torch
import torch.nn.functional as F


def shipped():
    return 7


@functools.cache
def cached():
    return 8


def scripted(x: torch.Tensor) -> torch.Tensor:
    return F.relu(x)


def timed():
    pass


async def handle():
    pass


def time_out(*_):
    raise TimeoutError


model = torch.nn.Sequential(torch.nn.ReLU())
assert shipped() == 7 and cached() == 8 and scripted(torch.ones(1)) == 1
elsewhere = [sys.executable, "-E", "-c", "import pickle, sys; assert pickle.load(sys.stdin.buffer)() == 7"]
subprocess.run(elsewhere, input=cloudpickle.dumps(shipped), check=True)
assert pickle.loads(pickle.dumps(cached)) is cached and cached.cache_info().misses == 1
assert torch.jit.script(scripted)(-torch.ones(1)) == 0
assert inspect.iscoroutinefunction(handle) and len(model) == 1

signal.signal(signal.SIGALRM, time_out)
for _ in range(30):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0005)
        for _ in range(20_000):
            timed()
        sys.exit("a timeout was swallowed")
    except TimeoutError:
        pass
