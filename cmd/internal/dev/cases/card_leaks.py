"""Jobs whose memory on the card grows, and does not yet end them. They are run as those of gpu.py are."""

from __future__ import annotations

from collections.abc import Callable

from gpu import FIXED, RANK, Model, case, ddp, log_loss, main, mebibytes, train
from torch import Tensor


def keeper(size: int) -> Callable[[int, Tensor], None]:
    """Keeps an output of so many MiB from each step, or for a twin only its loss."""
    kept: list[object] = []

    def remember(step: int, loss: Tensor) -> None:
        output, line = mebibytes(size), log_loss(step, loss)
        kept.append(line if FIXED else output)

    return remember


@case
def leaks_slowly() -> None:
    """Live tensors grow by 64 MiB a step."""
    train(Model(), keeper(64))


@case
def one_rank_leaks() -> None:
    """Live tensors grow by 32 MiB a step, on rank 1 alone."""
    train(ddp(Model()), keeper(32 * RANK))


@case
def cache_grows() -> None:
    """Each step needs a larger block than the cache has, and keeps nothing. That is no leak."""

    def longer_sample(step: int, loss: Tensor) -> None:
        mebibytes(64 + 2 * step)
        log_loss(step, loss)

    train(Model(), longer_sample)


if __name__ == "__main__":
    main()
