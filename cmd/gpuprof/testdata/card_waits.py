"""card_waits.py waits for a card in one way after another, for three steps each, with 20 ms of work queued.

It prints each step's way and how long that took, and then how PyTorch's libraries are mapped.
"""

import json
import threading
import time

import torch
from torch.utils.data import DataLoader

x = torch.ones(8, device="cuda")
large, pinned = torch.zeros(1 << 20), torch.zeros(1 << 20, pin_memory=True)


def event():
    done = torch.cuda.Event()
    done.record()
    done.synchronize()


def free():
    torch.empty(1 << 26, device="cuda")
    torch.cuda.empty_cache()


def on_another_thread():
    thread = threading.Thread(target=x[0].item)
    thread.start()
    thread.join()


WAYS = {
    "item": lambda: x[0].item(),
    "many items": lambda: [x[0].item() for _ in range(500)],
    "mask": lambda: x[x > 0],
    "if": lambda: bool(x[0]),
    "cpu": x.cpu,
    "device": torch.cuda.synchronize,
    "stream": lambda: torch.cuda.current_stream().synchronize(),
    "event": event,
    "pageable": lambda: large.cuda(non_blocking=True),
    "small pageable": lambda: torch.tensor([1.0], device="cuda"),
    "pinned": pinned.cuda,
    "not blocking": lambda: pinned.cuda(non_blocking=True),
    "launches": lambda: [x.neg() for _ in range(300)],
    "free": free,
    "another thread": on_another_thread,
}

model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
steps = []
for step, _ in enumerate(DataLoader(range(3 * len(WAYS)))):
    way = list(WAYS)[step // 3]
    began = time.monotonic_ns()
    torch.cuda._sleep(20 * 1_980_000)
    WAYS[way]()
    took = time.monotonic_ns() - began
    model(x).sum().backward()
    optimizer.step()
    steps.append({"Way": way, "NS": took})
    while not torch.cuda.current_stream().query():
        time.sleep(0.001)
with open("/proc/self/maps") as maps:
    mapped = [line.split()[1:3] for line in maps if "/libtorch_cuda.so" in line or "/libc10_cuda.so" in line]
print(json.dumps({"Steps": steps, "Mapped": str(mapped)}))
