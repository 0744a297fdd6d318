"""Twenty steps of DDP under srun. A fault is so large that a busy machine cannot hide it."""

import argparse
import os
import pathlib
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--slow", type=int, metavar="RANK")
parser.add_argument("--stuck", type=int, metavar="RANK")
args = parser.parse_args()
torch.set_num_threads(1)
rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
store = torch.distributed.FileStore(f"store-{os.environ['SLURM_JOB_ID']}", size)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(20, 4))):
    time.sleep(0.4 if rank == args.slow else 0.05)
    if rank == args.stuck and step == 5:
        pathlib.Path("stuck").touch()
        time.sleep(3600)
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
torch.distributed.destroy_process_group()
