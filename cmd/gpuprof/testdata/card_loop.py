"""A CUDA job with every sort of work, for the simulated card. It prints when each step began."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn

CYCLES_PER_MS = 1_980_000


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        torch.cuda._sleep(10 * CYCLES_PER_MS)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        torch.cuda._sleep(20 * CYCLES_PER_MS)
        return gradient


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(4, 4, 1), nn.Linear(1024, 1024)

    def forward(self, x):
        return self.linear(Spend.apply(self.convolution(x))).sum()


rank = int(os.environ.get("RANK", "0"))
torch.cuda.set_device(rank)
model = Model().cuda()
if "RANK" in os.environ:
    os.environ["SIMCARD_LINK_GBPS"] = "1"
    dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=2, device_id=rank)
    # The linear layer's gradients are reduced beside the backward pass, and the convolution's after it.
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
optimizer = torch.optim.AdamW(model.parameters())
images, labels = torch.empty(8, 4, 64, 1024).pin_memory(), torch.empty(1 << 20)

starts = []
for _ in range(12):
    starts.append(time.monotonic_ns())
    labels.cuda().zero_()
    loss = model(images.cuda(non_blocking=True))
    loss.backward()
    loss.item()
    time.sleep(0.005 * (1 + rank))  # The card is idle, and then waits for its peer.
    optimizer.step()
    optimizer.zero_grad()
os.write(1, f"pid {os.getpid()} {starts}\n".encode())
if dist.is_initialized():
    dist.destroy_process_group()
