"""Jobs that fill a card. They are run as those of gpu.py are."""

from __future__ import annotations

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

import torch
from gpu import FIXED, MIB, RANK, Model, card_mebibytes, case, ddp, log_loss, main, mebibytes, train
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

HOLD = "import sys, torch; x = torch.empty(int(sys.argv[1]), dtype=torch.uint8, device='cuda'); print(); sys.stdin.read()"


class Hungry(Model):
    """Needs some share of the card for a moment, which may depend on the number of the batch."""

    def __init__(self, share: Callable[[int], float]):
        super().__init__()
        self.share, self.batches = share, 0

    def forward(self, x: Tensor) -> Tensor:
        self.batches += 1
        mebibytes(int(self.share(self.batches - 1) * card_mebibytes()))
        return super().forward(x)


@case
def keeps_outputs() -> None:
    """Out of memory just before step 80; live tensors grow by an 80th of the card a step."""
    kept, size = [], card_mebibytes() // 80

    def remember(step: int, loss: Tensor) -> None:
        output = mebibytes(size)
        kept.append(len(output) if FIXED else output)
        log_loss(step, loss)

    train(Model(), remember)


@case
def fragments() -> None:
    """Out of memory, with most of it reserved and unused; try expandable_segments."""
    if FIXED:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    kept: deque[Tensor] = deque(maxlen=16)
    size = card_mebibytes() // 24 * 2  # The allocator rounds a segment to 2 MiB.

    def longer_sample(step: int, loss: Tensor) -> None:
        # This leaves a small tensor inside a large cached block, which can then not be given back.
        mebibytes(size + 2 * step + 32)
        activations = mebibytes(size + 2 * step)
        kept.append(mebibytes(32))
        del activations
        log_loss(step, loss)

    train(Model(), longer_sample)


@case
def one_long_sample() -> None:
    """Out of memory in forward at step 20, whose batch is unusually large."""
    train(Hungry(lambda batch: 1.1 if batch == 20 and not FIXED else 0.3), log_loss)


@case
def neighbour_on_the_card() -> None:
    """Out of memory at step 0, since another process holds 70% of the card."""
    with ExitStack() as stack:
        if not FIXED:
            command = [sys.executable, "-uc", HOLD, str(card_mebibytes() * 7 // 10 * MIB)]
            neighbour = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            assert neighbour.stdout and neighbour.stdout.readline()
        train(Hungry(lambda batch: 0.4), log_loss)


@case
def never_fitted() -> None:
    """Out of memory in the optimizer's first step, which makes its state."""
    model = Model().cuda()
    model.table = nn.Parameter(torch.empty(card_mebibytes() * MIB * 3 // 40, device="cuda"))
    model.table.grad = torch.empty_like(model.table)
    train(model, log_loss, optimizer=(torch.optim.SGD if FIXED else torch.optim.AdamW)(model.parameters()))


@case
def skips_long_samples() -> None:
    """Catches an error in every tenth batch, and is otherwise healthy."""
    model = Hungry(lambda batch: 1.1 if batch % 10 == 5 and not FIXED else 0.3).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for step, (batch,) in enumerate(DataLoader(TensorDataset(torch.zeros(40, 256)))):
        try:
            loss = model(batch.cuda())
        except torch.OutOfMemoryError:
            continue
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        log_loss(step, loss)


@case
def one_rank_runs_out() -> None:
    """Rank 1 runs out of memory just before step 20. Rank 0 only follows."""
    kept = []

    def remember(step: int, loss: Tensor) -> None:
        if RANK == 1:
            kept.append(mebibytes(card_mebibytes() // 20))
        log_loss(step, loss)

    train(ddp(Model()), remember)


@case
def ranks_share_card_0() -> None:
    """Rank 1 holds over a 20th of card 0."""
    if FIXED:
        torch.cuda.set_device(RANK)
    torch.zeros(1, device="cuda")
    mebibytes(card_mebibytes() // 20)
    train(ddp(Model()), log_loss)


if __name__ == "__main__":
    main()
