"""Steps whose phases outlast a GPU sample. Its arguments are the stand-in's cards at rest and at work."""

import os
import shutil
import sys
import time
from pathlib import Path

import torch

resting, working = sys.argv[1:]
readings = Path(os.environ["STANDIN_NVML_READINGS"])
readings.touch()
slow = False


def spend(cards):
    if slow:
        shutil.copy(cards, cards + ".next")
        os.replace(cards + ".next", os.environ["STANDIN_NVML_CARDS"])
        # Each phase gets as many samples.
        wanted = readings.stat().st_size + 3
        while readings.stat().st_size < wanted:
            time.sleep(0.05)


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        spend(resting)
        return torch.ones(4)


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(Batches()):
    spend(working)
    model(batch).sum().backward()
    optimizer.step()
    slow = True
