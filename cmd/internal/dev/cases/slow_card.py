"""Jobs whose card is slow or idle for a reason that one change removes. They are run as those of gpu.py are."""

from __future__ import annotations

import os
import time
from typing import Any

import torch
import torch.distributed as dist
from gpu import (
    FIXED,
    OPTIONS,
    Batches,
    Model,
    card_mebibytes,
    case,
    ddp,
    log_loss,
    main,
    mebibytes,
    planter,
    train,
)
from torch import Tensor, nn
from torch.utils.data import DataLoader


def launch_tiny_kernels(x: Tensor, count: int) -> None:
    small = x.detach()[0]
    for _ in range(count):
        small = small * 2


def with_small_tensors(model: nn.Module, count: int) -> nn.Module:
    """Adds parameters that have gradients from the start, and keep them."""
    model.extra = extra = nn.ParameterList(torch.zeros(64) for _ in range(count))
    zeros = torch.zeros(64, device="cuda")

    def give_gradients(*_: object) -> None:
        for parameter in extra:
            parameter.grad = zeros

    model.register_forward_hook(give_gradients)
    return model.cuda()


# Synchronizes.


def accumulate(read_ms: float, reads_each: bool) -> None:
    model = Model(6, 12).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    OPTIONS.steps *= 4
    for i, batch in enumerate(DataLoader(Batches(read_ms, (256, 256)), batch_size=None, pin_memory=True)):
        loss = model(batch.to("cuda", non_blocking=True))
        loss.backward()
        if reads_each:
            loss.item()
        if i % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
        if i % 20 == 19:
            log_loss(i // 4, loss)


@case
def item_in_each_micro_batch() -> None:
    """Each item() leaves the card idle while the next micro-batch loads."""
    accumulate(8, not FIXED)


@case
def harmless_item_in_each_micro_batch() -> None:
    """GPU-bound, since the host has next to nothing to do after each."""
    accumulate(0, True)


class Masked(Model):
    def __init__(self, launches: int):
        super().__init__(2, 8)
        self.launches = launches

    def forward(self, x: Tensor) -> Tensor:
        planter()(12)
        self.kept = torch.where(x > 0, x, 0) if FIXED else x[0][x[0] > 0]
        launch_tiny_kernels(x, self.launches)
        return super().forward(x)


@case
def mask_in_forward() -> None:
    """The mask empties the queue, so the launches after it are no longer hidden."""
    train(Masked(900), log_loss)


@case
def harmless_mask() -> None:
    """GPU-bound, since few launches follow the mask."""
    train(Masked(0), log_loss)


@case
def counters_left_on_the_card() -> None:
    """Adam reads each tensor's step counter from the card, after a resume."""
    model = with_small_tensors(Model(10, 20), 900)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.zeros(256, 256, device="cuda")).backward()
    optimizer.step()
    saved = optimizer.state_dict()
    for state in saved["state"].values():
        state["step"] = state["step"].to("cpu" if FIXED else "cuda")
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(saved)
    train(model, optimizer=optimizer)


# Launches.


class Tiny(Model):
    def forward(self, x: Tensor) -> Tensor:
        launch_tiny_kernels(x, 0 if FIXED else 3000)
        return super().forward(x)


@case
def tiny_kernels_in_forward() -> None:
    """Launch-bound in forward; compile it."""
    train(Tiny(10, 20), log_loss)


@case
def tiny_kernels_though_compiled() -> None:
    """Launch-bound in forward, though a part is compiled already."""
    model = Tiny(10, 20)
    model.register_forward_hook(torch.compile(lambda _, __, loss: loss * 2, backend="eager"))
    train(model, log_loss)


@case
def rmsprop_tensor_by_tensor() -> None:
    """Launch-bound in an optimizer that cannot be fused; use foreach=True."""
    model = with_small_tensors(Model(10, 20), 900)
    train(model, log_loss, optimizer=torch.optim.RMSprop(model.parameters(), foreach=bool(FIXED)))


# The card's own work.


class Blocks(nn.Module):
    """Its time on the card is that of its own matrix products."""

    def __init__(self, rows: int, width: int):
        super().__init__()
        self.rows, self.width = rows, width
        self.layers = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Any:
        return self.layers(x.new_zeros(self.rows, self.width)).mean()


@case
def full_precision_blocks() -> None:
    """No tensor cores; the twin has autocast, and still does not allow TF32."""
    torch.set_float32_matmul_precision("highest")
    with torch.autocast("cuda", torch.bfloat16, enabled=bool(FIXED), cache_enabled=False):
        train(Blocks(32768, 2048), log_loss)


@case
def full_precision_compiled() -> None:
    """No tensor cores, in a graph that hides its operations."""
    torch.set_float32_matmul_precision("high" if FIXED else "highest")
    model = Blocks(32768, 2048)
    model.layers.compile(backend="aot_eager")
    train(model, log_loss)


@case
def large_model_small_batch() -> None:
    """AdamW's foreach kernels take most of the card's time; use fused=True."""
    model = Model(4, 8)
    model.extra = extra = nn.ParameterList(torch.empty(1 << 26, device="cuda") for _ in range(8))
    gradient = torch.empty(1 << 26, device="cuda")

    def give_gradients(*_: object) -> None:
        for parameter in extra:
            parameter.grad = gradient

    model.register_forward_hook(give_gradients)
    optimizer = torch.optim.AdamW(model.cuda().parameters(), fused=bool(FIXED) or None)
    train(model, log_loss, optimizer=optimizer)


@case
def benchmark_with_changing_shapes() -> None:
    """cuDNN searches in every step."""
    torch.backends.cudnn.benchmark = not FIXED

    class Images(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers, self.sides = (
                nn.Sequential(*(nn.Conv2d(256, 256, 3) for _ in range(3))),
                iter(range(0, 999_999, 37)),
            )

        def forward(self, x: Tensor) -> Any:
            more = next(self.sides) % 100
            return self.layers(x.new_zeros(64, 256, 80 + more // 10, 80 + more % 10)).mean()

    train(Images(), log_loss)


# Copies.


class Cropped(Model):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:256, :256].float())


@case
def pageable_batches() -> None:
    """The card idles while a large batch is copied; pin it."""
    model, batch = Cropped(15, 30).cuda(), torch.zeros(8192, 4096, pin_memory=bool(FIXED))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(OPTIONS.steps):
        loss = model(batch.to("cuda", non_blocking=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        log_loss(step, loss)


@case
def batch_class_is_not_pinned() -> None:
    """The loader has pin_memory=True, but cannot pin a class that it does not know."""

    class Batch:
        def __init__(self) -> None:
            self.images = torch.zeros(8192, 4096)

    class PinnableBatch(Batch):
        def pin_memory(self) -> Batch:
            self.images = self.images.pin_memory()
            return self

    model, batch = Cropped(15, 30).cuda(), PinnableBatch() if FIXED else Batch()
    optimizer = torch.optim.AdamW(model.parameters())
    batches: Any = [batch] * OPTIONS.steps
    for step, batch in enumerate(DataLoader(batches, batch_size=None, pin_memory=True)):
        loss = model(batch.images.to("cuda", non_blocking=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        log_loss(step, loss)


# The allocator.


@case
def allocator_retries() -> None:
    """Each step's blocks are too large for the last's, so the allocator empties its cache in each step."""
    if FIXED:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

    def hold_longer_samples(step: int, loss: Tensor) -> list[Tensor]:
        return [mebibytes(card_mebibytes() // 200 + 2 * step) for _ in range(120)]

    train(Model(15, 30), hold_longer_samples)


# Settings that are left on.


class Deep(Model):
    def forward(self, x: Tensor) -> Tensor:
        x = self.layers[0](x)
        for _ in range(400):
            x = x * 2
        return super().forward(x)


@case
def anomaly_block_left_in() -> None:
    """Anomaly detection is on, but only inside a with block."""
    model = Deep(10, 20).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(OPTIONS.steps):
        # The simulated card's values are junk, which may be NaN.
        with torch.autograd.set_detect_anomaly(not FIXED, check_nan=False):
            loss = model(torch.zeros(256, 256, device="cuda"))
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@case
def launches_block() -> None:
    """CUDA_LAUNCH_BLOCKING is set from inside Python."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = str(1 - FIXED)
    train(Deep(10, 20))


@case
def blocking_is_set_too_late() -> None:
    """GPU-bound; CUDA has already started, and never sees the variable."""
    model = Deep(10, 20).cuda()
    planter()(1)
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    train(model)


@case
def ranks_compare_each_collective() -> None:
    """TORCH_DISTRIBUTED_DEBUG's level is DETAIL."""
    if not FIXED:
        c10d: Any = dist
        c10d.set_debug_level(c10d.DebugLevel.DETAIL)

    def reduce_metrics(step: int, loss: Tensor) -> None:
        log_loss(step, loss)
        for _ in range(20):
            dist.all_reduce(loss.detach())

    train(ddp(Model(10, 20)), reduce_metrics)
    time.sleep(
        0.5
    )  # At that level NCCL's watchdog outlives its group, and aborts the exit if it has work left.


if __name__ == "__main__":
    main()
