"""DDP over Gloo, under torchrun or srun. One rank may be slow, or stop for a while at its sixth step."""

import argparse
import ast
import os
import time

import torch
from clock import timed
from plant import Model, SlowSGD, batches, take_step

parser = argparse.ArgumentParser()
parser.add_argument("--rank", type=int, default=-1)
parser.add_argument(
    "--fault", choices=["slow", "stuck", "saves", "computes", "dies once"], action="append", default=[]
)
parser.add_argument("--seconds", type=float, default=5)
args = parser.parse_args()
torch.set_num_threads(1)
rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
store = torch.distributed.FileStore(f"store-{os.environ.get('SLURM_JOB_ID')}-{attempt}", size)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)


class Stalls:
    def __reduce__(self):
        time.sleep(args.seconds)
        return int, ()


model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = SlowSGD(model.parameters())
faults = args.fault if rank == args.rank else []
for step, batch in enumerate(batches(20)):
    if "slow" in faults:
        with timed("delay"):
            time.sleep(0.05)
    if step == 5 and "stuck" in faults:
        time.sleep(args.seconds)
    take_step(model, optimizer, batch)
    if step == 5 and "saves" in faults:
        torch.save(Stalls(), os.devnull)
    if step == 9 and "computes" in faults:
        until = time.monotonic() + args.seconds
        while time.monotonic() < until:
            # A compiler runs through many functions, as this does. A loop round one would be spinning.
            ast.unparse(ast.parse("def f(x): return [x + y for y in range(3) if y]"))
    if step == 7 and "dies once" in faults and attempt == "0":
        os._exit(1)
torch.distributed.destroy_process_group()
