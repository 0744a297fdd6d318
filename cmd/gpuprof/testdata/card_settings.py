"""card_settings.py NAME trains for a few steps with some settings, and prints PyTorch's own count of a pass's FLOPs."""

import os
import sys
from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

name = sys.argv[1]
if name == "blocking":
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
if name == "unblocked":
    os.environ["CUDA_LAUNCH_BLOCKING"] = "0"


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.first, self.second = nn.Conv2d(3, 8, 3), nn.Linear(14, 48), nn.Linear(48, 20)

    def forward(self, images):
        x = self.first(self.convolution(images))
        x = checkpoint(self.second, x, use_reentrant=False) if name == "checkpointed" else self.second(x)
        return (x @ x.transpose(-1, -2)).sum()


model, images = Mixed(), torch.zeros(2, 3, 16, 16)
with FlopCounterMode(display=False) as counter:
    model(images)
by_operator = {str(operator): flops for operator, flops in counter.get_flop_counts()["Global"].items()}
# The images have no gradient.
convolutions = by_operator.pop("aten.convolution")
print(3 * sum(by_operator.values()), 2 * convolutions)

model, images = model.cuda(), images.cuda()
options = {"fused": {"fused": True}, "not_fused": {"fused": False}}.get(name, {})
optimizer = torch.optim.AdamW(model.parameters(), **options)
if name == "new_tf32":
    torch.backends.cuda.matmul.fp32_precision = "tf32"
if name == "compiled":
    model = torch.compile(model, backend="eager")
if name == "too_late":
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
for step in range(4):
    torch.autograd.set_detect_anomaly(
        name == "anomalies" or name == "anomalies_at_first" and step == 0, False
    )
    with torch.autocast("cuda", torch.bfloat16) if name == "autocast" else nullcontext():
        loss = model(images)
    loss.backward()
    optimizer.step()
    if name == "resumed" and step == 1:
        saved = optimizer.state_dict()
        for state in saved["state"].values():
            state["step"] = state["step"].cuda()
        optimizer.load_state_dict(saved)
