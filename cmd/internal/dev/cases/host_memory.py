"""Jobs whose memory on the host grows, and near misses. They are run as those of cpu.py are."""

from __future__ import annotations

import gc
import mmap
import random
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from cpu import FIXED, Hook, Items, Model, case, loader, main, train
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, default_collate

MIB = 1 << 20


def notes(count: int) -> Any:
    """Takes about 450 bytes for each: in a list, or for a twin in one tensor."""
    if FIXED:
        return torch.ones(count, 450, dtype=torch.uint8)
    return [bytes(400) + str(i).encode() for i in range(count)]


def read(some: Sequence[bytes] | Tensor) -> int:
    return int(some.max()) if isinstance(some, Tensor) else sum(len(note) for note in some)


def in_turn(data: Any, items: int, workers: int) -> Hook:
    """Has each worker read all of the data, over an epoch of so many items."""
    count = len(data) * workers // items
    return lambda i: read(data[i // workers * count : (i // workers + 1) * count])


def epochs(count: int, batches: DataLoader[Tensor]) -> Iterator[Tensor]:
    for _ in range(count):
        yield from batches


@case
def workers_copy_a_list() -> None:
    train(loader(300, in_turn(notes(900_000), 300, 3), num_workers=3))


@case
def workers_copy_a_dict() -> None:
    """Persistent workers read at random, so all is copied early and the job's memory levels off."""
    count = 600_000
    captions: Any = notes(count) if FIXED else {i: f"{i:400}" for i in range(count)}

    def look_up(_: int) -> int:
        return sum(len(captions[random.randrange(count)]) for _ in range(2000))

    train(epochs(4, loader(60, look_up, num_workers=2, persistent_workers=True)))


@case
def new_workers_copy_again() -> None:
    """Each epoch's workers start afresh, so the job's memory is a sawtooth."""
    train(epochs(3, loader(100, in_turn(notes(700_000), 100, 2), num_workers=2)))


@case
def each_ranks_worker_copies() -> None:
    dist.init_process_group("gloo")
    train(loader(200, in_turn(notes(600_000), 200, 1), num_workers=1), DistributedDataParallel(Model()))
    dist.destroy_process_group()


@case
def workers_keep_items() -> None:
    """A leak of new memory, beside a list that stays shared."""
    unread, kept = notes(500_000), []
    train(loader(240, lambda _: kept.append(b"x" * (1 if FIXED else 2 * MIB)), num_workers=2))
    del unread


# Near misses.


@case
def workers_page_in_files() -> None:
    """One file is on disk, and the other in shared memory."""
    size, items = 256 * MIB, 240
    with tempfile.TemporaryFile(dir=".") as stored, tempfile.TemporaryFile(dir="/dev/shm") as in_memory:
        maps = []
        for file in stored, in_memory:
            file.write(b"x" * size)
            file.flush()
            maps.append(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))
        part = size // items * 2

        def touch(index: int) -> list[bytes]:
            start = index // 2 * part
            return [each[start : start + part : mmap.PAGESIZE] for each in maps]

        train(loader(items, touch, num_workers=2))


@case
def workers_pass_large_batches() -> None:
    """The batches go through shared memory, and each worker collects its garbage once."""
    large = torch.ones(MIB // 2, 4)
    batches = loader(
        200,
        lambda i: i // 3 == 30 and gc.collect(),
        num_workers=3,
        collate_fn=lambda _: default_collate([large]),
    )
    train(batch[0, :: MIB // 4096].sum(0, keepdim=True) for batch in batches)


class Reader:
    """Unlike a closure, this can be pickled."""

    def __init__(self, data: list[bytes]):
        self.data = data

    def __call__(self, index: int) -> object:
        return in_turn(self.data, 200, 2)(index)


@case
def spawned_workers_read_a_list() -> None:
    """Each is sent a whole copy as it starts, so nothing grows."""
    train(DataLoader(Items(200, Reader(notes(500_000))), num_workers=2, multiprocessing_context="spawn"))


if __name__ == "__main__":
    main()
