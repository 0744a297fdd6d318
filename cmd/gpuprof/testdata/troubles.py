"""Loops that each have something wrong with them, or nothing. The second argument is how many steps."""

import os
import sys
import time

import torch
import torch.distributed as dist
from plant import Batches, SlowToSave, batches, parts, take_step
from torch.utils.data import DataLoader

trouble, steps = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(1)
model, optimizer = parts()


class Decoded(Batches):
    def __getitem__(self, index):
        until = time.thread_time() + 0.08 * len(os.sched_getaffinity(0))
        while time.thread_time() < until:
            pass
        return torch.ones(4)


def train(loader, after_step=lambda step: None):
    for step, batch in enumerate(loader):
        take_step(model, optimizer, batch)
        after_step(step)


def quick(count):
    return DataLoader(Batches(count, 0))


def decay(step):
    time.sleep(step * 0.0008)
    if step % 20 == 19:
        torch.save([SlowToSave() for _ in range(12)], "model.pt")
        with torch.no_grad():
            for batch in batches(50):
                model(batch)


def exchange():
    rank = int(os.fork() == 0)
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    gradients = torch.ones(24 << 20)
    train(quick(steps), lambda _: dist.all_reduce(gradients))
    dist.barrier()
    os._exit(0) if rank else os.wait()


if trouble == "none":
    train(quick(steps))
elif trouble == "slower":
    train(quick(steps), lambda _: time.sleep(0.15 * 0.039))
elif trouble == "few workers, and a leak":
    kept = []
    train(DataLoader(Batches(steps, 0.15), num_workers=1), lambda _: kept.append(torch.ones(3 << 19)))
elif trouble == "few CPUs":
    train(DataLoader(Decoded(steps), num_workers=2 * len(os.sched_getaffinity(0))))
elif trouble == "decay":
    train(quick(steps), decay)
elif trouble == "exchange":
    exchange()
