"""The guide's job of several ranks, in which rank 1 reads from slow storage. With --hang, one read takes 8 s."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn


def read_shard(step: int) -> None:
    time.sleep(8 if "--hang" in sys.argv and step == 20 else 0.03)


def main() -> None:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(1024, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(60):
        if dist.get_rank() == 1:
            read_shard(step)
        optimizer.zero_grad()
        model(torch.rand(256, 1024)).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
