"""card_settings.py NAME trains for a few steps with some settings.

It prints PyTorch's own count of the FLOPs in forward's products, in a step's, and in a step's convolutions. Then it
prints the line that waits most often.
"""

import os
import sys
from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

name = sys.argv[1]
if name == "blocking":
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
if name == "unblocked":
    assert os.environ["CUDA_LAUNCH_BLOCKING"] == "1"
    os.environ["CUDA_LAUNCH_BLOCKING"] = "0"


def wait_often(x):
    for _ in range(2000):
        x.item() if name == "many_reads" else torch.tensor(0.5, device="cuda")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.first, self.second = nn.Conv2d(3, 8, 3), nn.Linear(14, 48), nn.Linear(48, 20)

    def forward(self, images):
        x = self.first(self.convolution(images))
        x = self.second(x)
        if name == "many_copies" and x.is_cuda:
            wait_often(x)
        return (x @ x.transpose(-1, -2)).sum()


model, images = Mixed(), torch.zeros(2, 3, 16, 16)
with FlopCounterMode(display=False) as counter:
    model(images)
by_operator = {str(operator): flops for operator, flops in counter.get_flop_counts()["Global"].items()}
# The images have no gradient.
convolutions = by_operator.pop("aten.convolution")
products = sum(by_operator.values())
print(products, 3 * products, 2 * convolutions, wait_often.__code__.co_firstlineno + 2)
torch.backends.cudnn.allow_tf32 = False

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
    if name == "frozen":
        loss = model.first.bias.sum()
    if name == "many_reads":
        wait_often(loss)
    loss.backward()
    optimizer.step()
    if name == "resumed" and step == 1:
        saved = optimizer.state_dict()
        for state in saved["state"].values():
            state["step"] = state["step"].cuda()
        optimizer.load_state_dict(saved)
