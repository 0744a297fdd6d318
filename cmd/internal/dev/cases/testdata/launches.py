"""launches.py MODE takes 100 steps of about 50 ms, which keep the simulated card more or less busy."""

import sys
import time

import torch
from torch.utils.data import DataLoader

CYCLES_PER_MS = 1.98e6
# For how long the card works in a step, how often the host waits for it, and how long the host takes by itself.
CARD_MS, SYNCS, HOST_MS = {
    "sparse": (15, 0, 0),
    "sparse-fixed": (15, 0, 0),
    "syncs": (35, 20, 15),
    "syncs-fixed": (35, 0, 15),
    "dense": (50, 0, 50),
}[sys.argv[1]]


class Model(torch.nn.Linear):
    def forward(self, x):
        for launch in range(60):
            torch.cuda._sleep(int(CARD_MS / 60 * CYCLES_PER_MS))
            if SYNCS and launch % (60 // SYNCS) == 0:
                torch.cuda.current_stream().synchronize()
        for _ in range(4000 * (sys.argv[1] == "sparse")):
            batch.neg_()
        time.sleep(HOST_MS / 1000)
        return super().forward(x).sum()


model = Model(4, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.ones(4, device="cuda")
for _ in DataLoader(torch.ones(100)):
    model(batch).backward()
    optimizer.step()
