"""Jobs that fill a card. They are run as those of gpu.py are."""

from __future__ import annotations

import torch
from gpu import MIB, Model, card_mebibytes, case, ddp, log_loss, main, mebibytes, train
from torch import Tensor


@case
def keeps_outputs() -> None:
    """Out of memory just before step 80; live tensors grow by an 80th of the card a step."""
    kept, size = [], card_mebibytes() // 80

    def remember(step: int, loss: Tensor) -> None:
        kept.append(mebibytes(size))
        log_loss(step, loss)

    train(Model(), remember)


@case
def fragments() -> None:
    """Out of memory, with most of it reserved and unused; try expandable_segments."""
    kept, size = [], card_mebibytes() // 160 * 2  # The allocator rounds a segment to 2 MiB.

    def longer_sample(step: int, loss: Tensor) -> None:
        # This leaves a small tensor inside a large cached block, which can then never be given back.
        mebibytes(size + 2 * step + 32)
        activations = mebibytes(size + 2 * step)
        kept.append(mebibytes(32))
        del activations
        log_loss(step, loss)

    train(Model(), longer_sample)


@case
def ranks_share_card_0() -> None:
    """Rank 1 holds over a 20th of card 0."""
    torch.zeros(card_mebibytes() // 20 * MIB, dtype=torch.uint8, device="cuda:0")
    train(ddp(Model()), log_loss)


if __name__ == "__main__":
    main()
