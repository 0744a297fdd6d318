"""Healthy jobs whose peak of GPU memory is in a known place. They are run as those of gpu.py are."""

from __future__ import annotations

import torch
from gpu import RANK, Model, case, ddp, log_loss, main, mebibytes, train
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

SPIKE_MIB = 2048


class Spiking(Model):
    """Takes 2 GiB for a moment, in the backward pass of step 12."""

    steps = 0

    def forward(self, x: Tensor) -> Tensor:
        loss = super().forward(x)
        if self.steps == 12:
            loss.register_hook(self.spike)
        self.steps += 1
        return loss

    def spike(self, gradient: Tensor) -> None:
        mebibytes(SPIKE_MIB)


@case
def rank_peaks_and_resets() -> None:
    """The peak is just over 2 GiB, in backward of step 12 on rank 1, though every step resets it."""

    def log_and_reset(step: int, loss: Tensor) -> None:
        log_loss(step, loss)
        torch.cuda.reset_peak_memory_stats()

    train(ddp(Spiking() if RANK == 1 else Model()), log_and_reset)


@case
def peaks_in_evaluation() -> None:
    """The peak is just over 2 GiB, in evaluation."""
    model = Model()

    def evaluate(step: int, loss: Tensor) -> None:
        log_loss(step, loss)
        if step == 12:
            with torch.no_grad():
                for (batch,) in DataLoader(TensorDataset(torch.zeros(1024, 256)), batch_size=256):
                    mebibytes(SPIKE_MIB)
                    log_loss(step, model(batch.cuda()))

    train(model, evaluate)


if __name__ == "__main__":
    main()
