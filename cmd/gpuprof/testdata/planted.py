"""A training loop with a known delay in each phase, and variations on it."""

import argparse
import os
import time

import torch
from clock import pause
from probed import await_probes
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--raise-every", type=int, default=0)
parser.add_argument("--late-rank", type=int)
parser.add_argument("--progress", action="store_true")
parser.add_argument("--await-probes", action="store_true")
args = parser.parse_args()
if args.await_probes:
    await_probes("libtorch_cpu")
torch.set_num_threads(1)


class Batches(Dataset):
    def __len__(self):
        return args.steps

    def __getitem__(self, index):
        pause(0.020)
        return torch.ones(4)


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fail):
        ctx.fail = fail
        total = x.sum()
        pause(0.010)
        return total

    @staticmethod
    def backward(ctx, gradient):
        pause(0.030)
        if ctx.fail:
            raise RuntimeError("out of memory")
        if args.late_rank is not None and not late:
            open("peer-is-done", "w").close()
        return gradient.expand(1, 1), None


def await_peer():
    """The late rank is late however slow the other is, since it lets that finish its backward pass first."""
    while not os.path.exists("peer-is-done"):
        time.sleep(0.002)
    os.remove("peer-is-done")


class SlowSGD(torch.optim.Optimizer):
    def step(self):
        pause(0.015)


model = torch.nn.Linear(4, 1)
late = False
if args.late_rank is not None:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    late = int(os.environ["RANK"]) == args.late_rank
optimizer = SlowSGD(model.parameters(), {})
loader = DataLoader(Batches(), num_workers=args.workers)

caught = 0
for _ in range(args.epochs):
    for step, batch in enumerate(loader):
        optimizer.zero_grad()
        if args.raise_every and step % args.raise_every == 1:
            try:
                Slow.apply(model(batch), True).backward()
            except RuntimeError:
                caught += 1
        loss = Slow.apply(model(batch), False)
        if late:
            await_peer()
            time.sleep(0.050)
        loss.backward()
        pause(0.006)
        optimizer.step()
        if args.progress:
            print(time.time(), flush=True)
if args.raise_every:
    print("caught", caught)
if args.late_rank is not None:
    torch.distributed.destroy_process_group()
