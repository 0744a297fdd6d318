"""The parts of a loop, each with a known delay."""

import os
import sys
import time
import traceback

import torch
from clock import pause, tell_lateness
from recorder import await_recorder
from torch.utils.data import DataLoader, Dataset

DATA, FORWARD, BACKWARD, UPDATE, SAVE = 0.012, 0.008, 0.020, 0.010, 0.040
if "FIXED" in os.environ:  # The twin of a recorded case, whose finding is the wait for data.
    DATA = 0


class Batches(Dataset):
    def __init__(self, count, delay=DATA):
        self.count, self.delay = count, delay

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        pause(self.delay)
        return torch.ones(4)


def batches(count, **options):
    return DataLoader(Batches(count, 0 if options else DATA), **options)


# An operator, so that the delays survive torch.compile.
library = torch.library.Library("planted", "DEF")
library.define("pause(Tensor x, float seconds) -> Tensor")
library.impl("pause", lambda x, seconds: pause(seconds) or x.clone(), "CPU")
library.impl("pause", lambda x, seconds: torch.empty_like(x), "Meta")


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.ops.planted.pause(x, FORWARD)

    @staticmethod
    def backward(ctx, gradient):
        return torch.ops.planted.pause(gradient, BACKWARD)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        return Slow.apply(self.layer(x))


class SlowSGD(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.0})

    def step(self, closure=None):
        if closure:
            closure()
        pause(UPDATE)


class SlowToSave:
    def __reduce__(self):
        pause(SAVE)
        return int, ()


def parts():
    model = Model()
    return model, SlowSGD(model.parameters())


def take_step(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()


def run_each(loops):
    """Runs in turn each loop that the arguments name, in a forked child, which prints its name and pid."""
    torch.set_num_threads(1)
    children = [fork_loop(name, loops[name]) for name in sys.argv[1:]]
    await_recorder()  # Probes take a moment to reach a new process.
    statuses = []
    for pid, go in children:
        os.write(go, b".")
        statuses.append(os.waitpid(pid, 0)[1])
    sys.exit(any(statuses))


def fork_loop(name, loop):
    """Gives the child's pid, and the pipe on which it waits for its turn."""
    turn, go = os.pipe()
    if pid := os.fork():
        return pid, go
    try:
        os.close(go)
        if os.read(turn, 1):
            os.write(1, f"loop {name} {os.getpid()}\n".encode())
            loop()
            tell_lateness()
            time.sleep(2 * SAVE)
        os._exit(0)
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
