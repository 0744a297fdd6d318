"""A loop shaped like nanoGPT's: no DataLoader, and the next batch made before the backward pass."""

import os

import torch
from clock import pause, tell_lateness
from plant import DATA, SAVE, parts


def get_batch():
    pause(DATA)
    return torch.ones(4)


@torch.no_grad()
def estimate_loss():
    for _ in range(3):
        model(get_batch())


class Saver:
    @staticmethod
    def write():
        pause(SAVE)


print("loop nano", os.getpid())
model, optimizer = parts()
batch = get_batch()
for step in range(12):
    if step % 4 == 2:
        estimate_loss()
        Saver().write()
    loss = model(batch).sum()
    batch = get_batch()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
tell_lateness()
