"""Loops for two ranks under torchrun."""

import os

import own_phases  # noqa: F401
import torch
import torch.distributed as dist
from plant import Model, SlowSGD, batches, run_each, take_step
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

STEPS = 12
rank = int(os.environ["RANK"])


def join(name):
    dist.init_process_group("gloo", store=dist.FileStore(name + ".store", 2), rank=rank, world_size=2)


def train(model):
    optimizer = SlowSGD(model.parameters())
    for batch in batches(STEPS):
        take_step(model, optimizer, batch)
    dist.barrier()


def ddp():
    join("ddp")
    train(torch.nn.parallel.DistributedDataParallel(Model()))


def fsdp():
    join("fsdp")
    model, mesh = Model(), init_device_mesh("cpu", (2,))
    fully_shard(model.layer, mesh=mesh)
    train(fully_shard(model, mesh=mesh))


def schedule():
    join("schedule")
    model = Model()
    stage = PipelineStage(model, rank, 2, torch.device("cpu"))
    schedule, optimizer = (
        Schedule1F1B(stage, 2, loss_fn=lambda out, _: out.sum()),
        SlowSGD(model.parameters()),
    )
    for batch in batches(STEPS):
        optimizer.zero_grad()
        pair = batch.repeat(2, 1)
        schedule.step(pair) if rank == 0 else schedule.step(target=pair)
        optimizer.step()
    dist.barrier()


run_each(globals())
