"""out_of_memory.py NAME runs out of an 80 GiB card's memory, or strays onto another rank's card, in some way."""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

kept = []


def gibibytes(count):
    return torch.empty(count << 30, dtype=torch.uint8, device="cuda")


def train(model, steps=20, width=lambda step: 1, after=lambda: None):
    optimizer = torch.optim.SGD(model.cuda().parameters())
    for step, batch in enumerate(DataLoader(torch.zeros(steps, 8))):
        loss = model(batch.cuda().expand(width(step), 8)).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        after()


def catch():
    try:
        gibibytes(100)
    except torch.OutOfMemoryError:
        pass


def in_backward():
    table = nn.Parameter(torch.empty(12 << 20, 1024, device="cuda"))
    nn.functional.embedding(torch.zeros(1, dtype=torch.long, device="cuda"), table).sum().backward()


def in_compiled_code():
    class Wide(nn.Linear):
        @torch.compile(backend="aot_eager", dynamic=True)
        def forward(self, x):
            return super().forward(x).repeat(1, 1 << 20).sin()

    try:
        train(Wide(8, 8), width=lambda step: 4000 if step == 12 else 2)
    finally:
        print(dict(torch._dynamo.utils.counters["frames"]))


def in_evaluation():
    model = nn.Linear(8, 8)
    train(model)
    with torch.no_grad():
        for batch in DataLoader(torch.zeros(100, 8)):
            kept.append(model.eval()(batch.cuda()).repeat(1, 1 << 26))


def gives_up_after_thousands():
    train(nn.Linear(8, 8))
    for _ in range(2000):
        catch()
    try:
        gibibytes(200)
    except torch.OutOfMemoryError as error:
        sys.exit(str(error))


def dies_of_something_else():
    catch()
    raise KeyError("unrelated")


def leaks(rank=0):
    train(nn.Linear(8, 8), after=lambda: kept.append(gibibytes(8)))


def in_a_forked_child():
    torch.multiprocessing.start_processes(leaks, start_method="fork")


def loads_rank_0s_checkpoint():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if torch.cuda.current_device():
        torch.save(torch.zeros(4), "checkpoint")
        kept.append(torch.load("checkpoint", map_location="cuda:0"))
    train(nn.Linear(8, 8), 200)


def trains_on_both_cards():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    teacher = nn.Linear(8, 8, device="cuda:0")
    train(nn.Linear(8, 8), 200, after=lambda: teacher(torch.zeros(64, 8, device="cuda:0")))


globals()[sys.argv[1]]()
