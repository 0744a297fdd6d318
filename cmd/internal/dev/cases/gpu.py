"""Runs one GPU job whose right answer is known, on the simulated card or on a real one.

Each case's docstring is its right answer. Unless it says otherwise, the card takes 30 ms forward and 60 ms
backward. Start the cases of two ranks with torchrun. With FIXED=1 in its environment, a job is its own twin:
the advice for its first finding is applied.
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

Case = Callable[[], None]

MIB = 1 << 20
SIMULATED_CYCLES_PER_MS = 1.98e6
RANK = int(os.environ.get("LOCAL_RANK", "0"))
FIXED = int(os.environ.get("FIXED", "0"))
CASES: dict[str, Case] = {}
OPTIONS = argparse.Namespace()


def case(function: Case) -> Case:
    CASES[function.__name__.replace("_", "-")] = function
    return function


class Products:
    """Fills the card with bf16 matrix products, for a time that is measured on this card."""

    SIDE, TILE, TIMED = 8192, 128, 100

    def __init__(self) -> None:
        with torch.cuda.device(RANK):
            # Zeros draw little power, so the card's clock stays where it was when they were timed.
            self.factor, self.product = torch.zeros(
                2, self.SIDE, self.SIDE, dtype=torch.bfloat16, device="cuda"
            )
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            for event in (start, end):  # The first round warms the card up.
                self.multiply(self.TIMED * self.SIDE)
                event.record()
            end.synchronize()
        self.rows_per_ms = self.TIMED * self.SIDE / start.elapsed_time(end)

    def multiply(self, rows: int) -> None:
        whole, rest = divmod(rows, self.SIDE)
        for _ in range(whole):
            torch.mm(self.factor, self.factor, out=self.product)
        if rest:
            torch.mm(self.factor[:rest], self.factor, out=self.product[:rest])

    def __call__(self, ms: float) -> None:
        self.multiply(round(ms * self.rows_per_ms / self.TILE) * self.TILE)


def spin(ms: float) -> None:
    """The simulated card takes this for healthy work. On a real card it is a single thread."""
    torch.cuda._sleep(int(ms * SIMULATED_CYCLES_PER_MS))


@cache
def planter() -> Callable[[float], None]:
    """Gives the function that queues so many milliseconds of work for the card."""
    return Products() if OPTIONS.products else spin


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forward_ms: float, backward_ms: float) -> Tensor:
        ctx.backward_ms = backward_ms
        planter()(forward_ms)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        planter()(ctx.backward_ms)
        return gradients[0], None, None


class Model(nn.Module):
    """Takes the card the given time in each direction, and the host almost none."""

    def __init__(self, forward_ms: float = 30, backward_ms: float = 60, width: int = 256, layers: int = 4):
        super().__init__()
        self.times = forward_ms / layers, backward_ms / layers
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        planter()  # Products are timed now, not in the first step.

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = Spend.apply(layer(x), *self.times)
        return x.square().mean()


class Batches(Dataset[Tensor]):
    def __init__(self, read_ms: float, shape: tuple[int, int]):
        self.read_ms, self.batch = read_ms, torch.zeros(shape)

    def __len__(self) -> int:
        return int(OPTIONS.steps)

    def __getitem__(self, index: int) -> Tensor:
        time.sleep(self.read_ms / 1000)
        return self.batch


def train(
    model: nn.Module,
    after: Callable[[int, Tensor], object] = lambda step, loss: None,
    read_ms: float = 0,
    shape: tuple[int, int] = (256, 256),
    pinned: bool = True,
    optimizer: torch.optim.Optimizer | None = None,
    workers: int = 0,
) -> None:
    optimizer = optimizer or torch.optim.AdamW(model.cuda().parameters())
    loader = DataLoader(Batches(read_ms, shape), batch_size=None, num_workers=workers, pin_memory=pinned)
    for step, batch in enumerate(loader):
        loss = model(batch.to("cuda", non_blocking=pinned))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        after(step, loss)
    torch.cuda.synchronize()


def log_loss(step: int, loss: Tensor) -> str:
    return f"step {step}: {loss.item():.3f}"


def ddp(model: nn.Module) -> nn.parallel.DistributedDataParallel:
    torch.cuda.set_device(RANK)
    dist.init_process_group("nccl")
    return nn.parallel.DistributedDataParallel(model.cuda())


def card_mebibytes() -> int:
    return int(torch.cuda.get_device_properties(RANK).total_memory) // MIB


def mebibytes(count: int) -> Tensor:
    return torch.empty(count * MIB, dtype=torch.uint8, device="cuda")


# Healthy jobs.


@case
def never_waits() -> None:
    """GPU-bound, and the steps do not slow down when the launch queue fills."""
    train(Model())


@case
def logs_each_step() -> None:
    """GPU-bound; log_loss only waits for the card."""
    train(Model(), log_loss)


@case
def logs_every_tenth() -> None:
    """GPU-bound, with steps of one length, though the host waits in only a tenth of them."""
    train(Model(), lambda step, loss: step % 10 == 9 and log_loss(step, loss))


@case
def plain_to_device() -> None:
    """GPU-bound; the copy only waits for the card."""
    train(Model(), pinned=False)


@case
def hidden_loading() -> None:
    """GPU-bound; loading costs nothing, since the card works meanwhile."""
    train(Model(), read_ms=50, pinned=False)


@case
def whole_step_graph() -> None:
    """GPU-bound; each replay is a step, spent in the graph."""
    model, x = Model().cuda(), torch.zeros(256, 256, device="cuda")
    optimizer, graph = torch.optim.AdamW(model.parameters(), capturable=True), torch.cuda.CUDAGraph()
    warmup = torch.cuda.Stream()
    warmup.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warmup):
        model(x).backward()
        optimizer.step()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        loss = model(x)
        loss.backward()
        optimizer.step()
    for step, batch in enumerate(DataLoader(Batches(0, (256, 256)), batch_size=None, pin_memory=True)):
        x.copy_(batch, non_blocking=True)
        graph.replay()
        log_loss(step, loss)


# Faults on one card.


@case
def exposed_loading() -> None:
    """Input-bound, by 50 ms a step."""
    train(Model(), log_loss, read_ms=50, workers=FIXED)


@case
def costly_optimizer() -> None:
    """The optimizer takes the card 60 of each step's 90 ms."""

    class Orthogonal(torch.optim.Optimizer):
        def step(self, closure: Any = None) -> Any:
            planter()(60)

    model = Model(10, 20).cuda()
    train(model, log_loss, optimizer=None if FIXED else Orthogonal(model.parameters(), {}))


@case
def optimizer_tensor_by_tensor() -> None:
    """Launch-bound in the optimizer; use fused=True."""
    model = Model(10, 20)
    model.extra = extra = nn.ParameterList(torch.zeros(64) for _ in range(600))

    def give_gradients(*_: object) -> None:
        for parameter in extra:
            parameter.grad = zeros

    optimizer = torch.optim.AdamW(model.cuda().parameters(), foreach=False, fused=bool(FIXED))
    zeros = torch.zeros(64, device="cuda")
    optimizer.register_step_pre_hook(give_gradients)
    train(model, log_loss, optimizer=optimizer)


@case
def norm_of_each_parameter() -> None:
    """Too many synchronizes, in log_norms."""
    model = Model(10, 20)
    model.extra = nn.ParameterList(torch.zeros(64) for _ in range(1500))

    def log_norms(step: int, loss: Tensor) -> list[float]:
        if FIXED:
            return torch.stack([parameter.norm() for parameter in model.parameters()]).tolist()
        return [parameter.norm().item() for parameter in model.parameters()]

    train(model, log_norms)


@case
def full_precision() -> None:
    """The matrix work uses no tensor cores; allow TF32 or bf16."""
    torch.set_float32_matmul_precision("high" if FIXED else "highest")
    layers = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(6)))
    layers.register_forward_pre_hook(lambda _, inputs: inputs[0].repeat(32, 16))
    layers.register_forward_hook(lambda _, __, output: output.mean())
    train(layers, log_loss)


@case
def left_on_the_cpu() -> None:
    """The card is idle."""
    torch.set_num_threads(1)  # On many cores it could end before the card has been sampled.
    torch.zeros(1, device="cuda")
    model = nn.Sequential(nn.Linear(1024, 1024), nn.Linear(1024, 1024))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for batch in DataLoader(Batches(0, (512, 1024)), batch_size=None):
        model(batch).mean().backward()
        optimizer.step()


# A second limit, which takes over once the first is gone.


def upload(ms: float) -> None:
    time.sleep(ms / 1000)


def log_and_upload(step: int, loss: Tensor, early_ms: float = 0, late_ms: float = 0) -> None:
    """The card works during an early upload, and is idle during a late one."""
    upload(early_ms)
    log_loss(step, loss)
    upload(late_ms)


@case
def workers_and_host_slow() -> None:
    """Input-bound by 80 ms a step; with more workers, 30 ms of upload still leave the card idle."""
    train(Model(), partial(log_and_upload, late_ms=30), read_ms=200, workers=3 if FIXED else 1)


@case
def line_partly_hidden() -> None:
    """upload takes 150 ms a step and costs 60, since the card works meanwhile."""
    train(Model(), partial(log_and_upload, early_ms=0 if FIXED else 150))


@case
def line_hides_workers() -> None:
    """upload leaves the card idle for 80 ms a step and costs 40, since a batch takes 130 ms to read."""
    train(Model(), partial(log_and_upload, late_ms=0 if FIXED else 80), read_ms=130, workers=1)


@case
def line_in_every_fifth() -> None:
    """upload takes 340 ms in every fifth step, and costs 50 ms a step."""
    train(
        Model(), lambda step, loss: log_and_upload(step, loss, early_ms=340 * (step % 5 == 2 and not FIXED))
    )


# Faults of memory.


@case
def empties_the_cache() -> None:
    """Each step frees memory and allocates it again, in free_memory."""
    count = min(120, card_mebibytes() // 4 // 24)

    def free_memory(step: int, loss: Tensor) -> None:
        buffers = [mebibytes(24) for _ in range(count)]
        del buffers
        if not FIXED:
            torch.cuda.empty_cache()

    train(Model(15, 30), free_memory)


# Two ranks. Only the simulated card's link can be slowed.


@case
def ranks_healthy() -> None:
    """GPU-bound, with almost no exposed communication."""
    train(ddp(Model()), log_loss)


@case
def slow_link() -> None:
    """90 ms of exposed all-reduce, of 268 MB a step."""
    os.environ["SIMCARD_LINK_GBPS"] = "2"
    model = ddp(Model(width=4096))

    def log_and_skip_exchanges(step: int, loss: Tensor) -> None:
        log_loss(step, loss)
        model.require_backward_grad_sync = step % 50 == 25  # As no_sync() sets it.

    train(model, log_and_skip_exchanges if FIXED else log_loss, shape=(16, 4096))


@case
def reduces_every_micro_batch() -> None:
    """Gradients are reduced four times a step; use no_sync."""
    os.environ["SIMCARD_LINK_GBPS"] = "12"
    model = ddp(Model(6, 12, width=4096))
    optimizer = torch.optim.AdamW(model.parameters())
    samples = TensorDataset(torch.zeros(4 * OPTIONS.steps, 4096))
    for i, (batch,) in enumerate(DataLoader(samples, pin_memory=True)):
        with model.no_sync() if FIXED and i % 4 < 3 else nullcontext():
            loss = model(batch.to("cuda", non_blocking=True))
            loss.backward()
        if i % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
            log_loss(i // 4, loss)


@case
def rank_has_more_work() -> None:
    """Rank 1's card takes 60 ms longer."""
    train(ddp(Model(50, 100) if RANK == 1 else Model()), log_loss)


@case
def rank_reads_slowly() -> None:
    """Rank 1 is 50 ms behind, in loading data."""
    train(ddp(Model()), log_loss, read_ms=50 * RANK)


@case
def ranks_read_slowly_and_one_more_so() -> None:
    """Rank 1 is 60 ms behind, on top of the 30 ms for which both ranks wait for data."""
    train(ddp(Model()), log_loss, read_ms=30 if FIXED else 30 + 60 * RANK)


@case
def rank_makes_an_extra_collective() -> None:
    """Hangs for ever: rank 0 made an all-reduce, in report_metrics, that rank 1 did not."""

    def report_metrics(step: int, loss: Tensor) -> None:
        if RANK == 0 and step == 30:
            dist.all_reduce(loss.detach(), group=metrics)
        log_loss(step, loss)

    model = ddp(Model())
    metrics: Any = dist.new_group()
    dist.all_reduce(torch.zeros(1, device="cuda"), group=metrics)
    train(model, report_metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CASES, metavar="NAME", help=", ".join(CASES))
    parser.add_argument("steps", type=int, nargs="?", default=100, metavar="STEPS")
    parser.add_argument(
        "--products", action="store_true", help="plant time with matrix products, for a real card"
    )
    parser.parse_args(namespace=OPTIONS)
    torch.set_float32_matmul_precision("high")
    CASES[OPTIONS.name]()
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
