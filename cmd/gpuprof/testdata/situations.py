"""Jobs from bug reports, on which it is easy to count wrongly or to give wrong advice."""

import os
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
from plant import Batches, batches, parts, run_each, take_step
from torch.utils.data import DataLoader


def train(data, after=lambda step: None, wrap=lambda model: model):
    model, optimizer = parts()
    model = wrap(model)
    for step, batch in enumerate(data):
        take_step(model, optimizer, batch)
        after(step)


def quick(count):
    return DataLoader(Batches(count, 0))


def passes(count, loader):
    return (batch for _ in range(count) for batch in loader)


def reused_batches():
    train(batch for batch in batches(4) for _ in range(5))


def resumed():
    data = iter(batches(42))
    for _ in range(30):
        next(data)
    train(data)


def threads():
    trainers = [threading.Thread(target=train, args=[batches(count)]) for count in (9, 11)]
    for thread in trainers:
        thread.start()
        time.sleep(0.017)
    for thread in trainers:
        thread.join()


def prefetched_then_validated():
    model, optimizer = parts()
    ready = queue.Queue(2)

    def prefetch():
        for batch in DataLoader(Batches(15, 0.09)):
            ready.put(batch)

    for _ in range(2):
        threading.Thread(target=prefetch).start()
        for _ in range(15):
            take_step(model, optimizer, ready.get())
        with torch.no_grad():
            for batch in batches(5):
                model(batch)


def crashes_while_accumulating():
    model, _optimizer = parts()
    for number, batch in enumerate(batches(8), 1):
        if number == 5:
            sys.exit("out of memory")
        model(batch).sum().backward()


def open_shards(_):
    time.sleep(0.5)


def workers(**options):
    loader = DataLoader(
        Batches(12, 0), num_workers=1, worker_init_fn=open_shards, multiprocessing_context="fork", **options
    )
    train(passes(4, loader))


def workers_restart():
    workers()


def workers_persist():
    workers(persistent_workers=True)


class Shuffled:
    def __iter__(self):
        time.sleep(0.5)
        return iter([[n] for n in range(12)])


def slow_sampler():
    train(passes(5, DataLoader(Batches(12, 0), batch_sampler=Shuffled())))


def sweep():
    class Deeper(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(torch.ops.planted.pause(x, depth * 0.006))

    for depth in range(5):  # noqa: B007
        train(quick(14), wrap=Deeper)


def too_many_threads():
    torch.set_num_threads(8 * os.cpu_count())
    model = torch.nn.Linear(512, 512)
    optimizer, until = torch.optim.SGD(model.parameters(), lr=0), time.monotonic() + 3.5
    while time.monotonic() < until:
        take_step(model, optimizer, torch.ones(256, 512))


def in_two_processes(work):
    """Each takes its rank only once it is running."""

    def join(rank):
        dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
        work(rank)

    torch.multiprocessing.start_processes(join, nprocs=2, start_method="fork")


def upload(step):
    time.sleep(0.25 * (step % 8 == 7))


def one_rank_uploads():
    in_two_processes(lambda rank: train(quick(48), lambda step: rank and upload(step), DDP))


def even_ranks():
    in_two_processes(lambda _: train(quick(30), wrap=DDP))


def one_rank_runs_out():
    def work(rank):
        metrics = dist.new_group()
        # Timed from the last step that both take, since start-up may take any time.
        give_up = threading.Timer(6, os._exit, [0])
        train(quick(10 - rank), lambda step: step == 8 and give_up.start(), DDP)
        dist.all_reduce(torch.ones(1), group=metrics)

    in_two_processes(work)


DDP = torch.nn.parallel.DistributedDataParallel
torch.set_num_threads(1)
if len(sys.argv) > 2:
    run_each(globals())
else:
    globals()[sys.argv[1]]()
