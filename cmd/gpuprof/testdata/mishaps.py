"""Jobs in which a process dies, or trains before anything could be attached to it."""

import os
import signal
import sys
import time

import torch
from plant import Model, SlowSGD, batches, parts, take_step
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)


def ranks(die):
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(Model())
    optimizer = SlowSGD(model.parameters())
    for step, batch in enumerate(batches(30), start=1):
        take_step(model, optimizer, batch)
        if step == 20 and torch.distributed.get_rank() == 1:
            die()


class Leaks(Dataset):
    def __init__(self):
        self.kept = []

    def __len__(self):
        return 300

    def __getitem__(self, index):
        self.kept.append(b"x" * (3 << 20))
        if index == 160:
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.ones(4)


def worker():
    model, optimizer = parts()
    for batch in DataLoader(Leaks(), num_workers=1, multiprocessing_context="fork"):
        take_step(model, optimizer, batch)


def forks():
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    optimizer.zero_grad()
    for _ in range(32):
        if os.fork() == 0:
            for _ in range(20):
                take_step(model, optimizer, torch.ones(4))
                time.sleep(0.1)
            os._exit(0)
    for _ in range(32):
        os.wait()


{
    "segfault": lambda: ranks(lambda: signal.raise_signal(signal.SIGSEGV)),
    "worker": worker,
    "forks": forks,
}[sys.argv[1]]()
