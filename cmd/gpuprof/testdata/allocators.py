"""Jobs that print, as JSON, what they read of their own allocator. Each makes one large tensor, somewhere."""

import json
import subprocess
import sys
import threading
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

GIB, STEPS = 1 << 30, 12
STEP_KEYS = "allocated_bytes.all.current", "reserved_bytes.all.current", "segment.all.freed"
seen = {"steps": [], "peaks": []}


def spike(gibibytes=3, device="cuda"):
    torch.empty(gibibytes * GIB, dtype=torch.uint8, device=device)


def note_peak():
    seen["peaks"].append(max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))))


def note_step():
    stats = torch.cuda.memory_stats()
    seen["steps"].append([stats[key] for key in STEP_KEYS])


def limit():
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()


def batches(count):
    return DataLoader(TensorDataset(torch.zeros(count, 64, 256)), batch_size=None)


def train(at=lambda step, phase: None, data=None, steps=STEPS, notes=note_step):
    model = torch.nn.Linear(256, 256).cuda()
    optimizer, kept = torch.optim.SGD(model.parameters(), 0.1), []
    optimizer.register_step_pre_hook(lambda *_: at(step, "optimizer"))
    for step, (batch,) in enumerate(data or batches(steps)):
        kept.append(torch.empty(64, device="cuda"))
        at(step, "forward")
        loss = model(batch.cuda()).sum()
        loss.register_hook(lambda _, step=step: at(step, "backward"))
        loss.backward()
        optimizer.step()
        notes()
        optimizer.zero_grad()
        at(step, "other")


def in_phase(phase):
    train(lambda *place: spike() if place == (7, phase) else None)


def resets():
    def at(step, phase):
        if (step, phase) == (7, "backward"):
            spike()
        if phase == "backward":  # Nothing is marked between the peak and its reset.
            note_peak()
            (torch.accelerator if step % 2 else torch.cuda).reset_peak_memory_stats()

    train(at)


def frees():
    def at(step, phase):
        if phase == "forward" and step % 2:
            spike(1)
            torch.cuda.empty_cache()
        if phase == "forward" and step % 3 == 0:
            torch.cuda.reset_accumulated_memory_stats()

    train(at)


def retries():
    def at(step, phase):
        if phase == "forward" and step in (4, 5):
            spike(36 + step)  # The second does not fit beside the first, which is cached.

    train(at)


def startup():
    spike()
    train()


def startup_with_no_loader():
    spike()
    train(data=[(torch.zeros(64, 256),)] * STEPS)


def ending():
    train()
    spike()


def evaluation():
    def at(step, phase):
        if (step, phase) == (6, "other"):
            for _ in batches(4):
                spike()

    train(at)


def fraction():
    torch.cuda.set_per_process_memory_fraction(0.25)
    in_phase("forward")


def second_card():
    train(lambda *place: spike(device="cuda:1") if place == (7, "forward") else None, notes=lambda: None)
    assert torch.cuda.current_device() == 0


def on_a_thread():
    thread = threading.Thread(target=in_phase, args=("backward",))
    thread.start()
    thread.join()


def beside_another():
    """Another process holds 30 GiB of the card."""
    code = f"import torch; held = torch.empty({30 * GIB}, dtype=torch.uint8, device='cuda'); print(flush=True); input()"
    other = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    other.stdout.readline()
    in_phase("forward")
    seen["limit"] = limit()
    other.communicate(b"\n")


def graphed():
    model, x = torch.nn.Linear(256, 256).cuda(), torch.zeros(64, 256, device="cuda")
    optimizer, graph = torch.optim.AdamW(model.parameters(), capturable=True), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        model(x).sum().backward()
        optimizer.step()
        note_step()
    torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        spike()
        torch.cuda.reset_accumulated_memory_stats()
        model(x).sum().backward()
        optimizer.step()
    for _ in range(STEPS - 1):
        graph.replay()
        note_step()


def short_steps():
    def at(step, phase):
        if phase == "forward" and step % 3:
            held = [torch.empty(64 << 20, dtype=torch.uint8, device="cuda") for _ in range(step % 3)]
            del held
            torch.cuda.empty_cache()
        if (step, phase) == (1501, "backward"):
            spike()
            torch.cuda.empty_cache()
        if (step, phase) == (1900, "other"):
            time.sleep(3.5)  # This outlasts the hook's pause at a budget of 0.1%, so a burst follows.

    train(at, steps=2000)


name, *arguments = sys.argv[1:]
globals()[name](*arguments)
note_peak()
if torch.cuda.get_allocator_backend() == "native":
    seen.setdefault("limit", limit())
print(json.dumps(seen))
