"""Loops with one function to blame, or none. The arguments are the loop's name and how many steps it takes."""

import gc
import json
import os
import sys
import threading
import time

import torch
from clock import pause, timed
from plant import batches, parts, take_step
from torch.utils.data import DataLoader

loop, steps = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(1)


def train(data, before=lambda step: None, after=lambda step: None, wrap=lambda model: model):
    model, optimizer = parts()
    model = wrap(model)
    for step, batch in enumerate(data):
        before(step)
        take_step(model, optimizer, batch)
        after(step)


class Pictures:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __len__(self):
        return steps

    def __getitem__(self, index):
        for transform in self.transforms:
            transform(index)
        return torch.ones(4)


def sharpen(_):
    until = time.monotonic() + 0.07
    while time.monotonic() < until:
        pass


def crop(_):
    time.sleep(0.01)


def download(_):
    with timed("download"):
        threading.Event().wait(0.07)


def transform():
    train(DataLoader(Pictures(crop, sharpen), num_workers=1, multiprocessing_context="fork"))


def spawned_download():
    train(DataLoader(Pictures(download), num_workers=1, multiprocessing_context="spawn"))


def pad(items):
    sharpen(0)
    return torch.stack(items)


def collate():
    train(DataLoader(Pictures(), collate_fn=pad))


def quick_batches():
    return DataLoader(torch.ones(steps, 4))


def post_metrics(_):
    pause(0.03)  # The model uses this helper too.


def logger():
    train(quick_batches(), before=post_metrics)


def write_summary(step):
    until = time.monotonic() + 0.25 * (step % 10 == 9)
    while time.monotonic() < until:
        json.dumps([{"step": step}] * 100, indent=1)


def occasional():
    train(quick_batches(), after=write_summary)


def tidy(step):
    if step % 8 == 7:
        gc.collect()


def garbage():
    heap = [[n] for n in range(1_000_000)]
    train(quick_batches(), after=tidy)
    return heap


def recompiles():
    torch._dynamo.config.cache_size_limit = 100

    @torch.compile(backend="aot_eager", dynamic=False)
    def normalise(x):
        for _ in range(30):
            x = x.sin() / x.norm()
        return x

    def prepare(step):
        normalise(torch.ones(4 + step // 10))

    train(quick_batches(), before=prepare)


def one_stall():
    def wait_for_lock(step):
        time.sleep(2 * (step == 20))

    train(quick_batches(), after=wait_for_lock)


def healthy():
    """A model with no module, a loss of its own, and light logging."""
    weights = [torch.nn.Parameter(torch.randn(256, 256) / 16) for _ in range(8)]
    optimizer = torch.optim.SGD(weights, lr=1e-6)

    def network(x):
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    for batch in DataLoader(torch.ones(steps, 512, 256)):
        optimizer.zero_grad()
        loss = (network(batch[0]) - 1).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        json.dumps({"loss": loss.item()})


def join_ranks():
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.FileStore("store", 2), rank=rank, world_size=2
    )
    return rank


def await_file():
    while not os.path.exists("released"):
        time.sleep(0.2)


def spin_on_file():
    while not os.path.exists("released"):
        pass


def stuck_rank(how, at):
    rank = join_ranks()
    if rank == 1 and at < 0:
        how()
    train(
        batches(steps),
        before=lambda step: rank == 1 and step == at and how(),
        wrap=torch.nn.parallel.DistributedDataParallel,
    )
    torch.distributed.destroy_process_group()


def stuck():
    stuck_rank(await_file, 6)


def spinning():
    stuck_rank(spin_on_file, 6)


def stuck_early():
    stuck_rank(await_file, 1)


def stuck_in_start_up():
    stuck_rank(await_file, -1)


def read_remote(index):
    if index == 8:
        await_file()


def stuck_worker():
    train(DataLoader(Pictures(read_remote), num_workers=2, multiprocessing_context="fork"))


def stuck_alone():
    train(quick_batches(), after=lambda step: step == 5 and (print("stuck", flush=True) or await_file()))


if __name__ == "__main__":
    globals()[loop]()
