"""Empties TMPDIR as it trains, goes on until there is a file named done, and prints how many steps it took."""

import os
import shutil
import time

import torch

weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
steps = 0
while not os.path.exists("done"):
    optimizer.zero_grad()
    weight.sum().backward()
    time.sleep(0.02)
    optimizer.step()
    steps += 1
    if steps == 60:
        for entry in os.scandir(os.environ["TMPDIR"]):
            shutil.rmtree(entry.path)
        open("cleaned", "w").close()
print(steps)
