"""card_clock.py LOOP runs one kind of loop on a card, which takes 10 ms forward and 20 ms backward."""

import ctypes
import multiprocessing
import os
import sys
import threading
import time

import torch
from torch import nn
from torch.profiler import record_function
from torch.utils.data import DataLoader

STEPS, CYCLES_PER_MS = 24, 1_980_000


def spend(ms):
    torch.cuda._sleep(int(ms * CYCLES_PER_MS))


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        with torch.cuda.device(x.device):
            spend(10)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        spend(20)
        return gradient


class Model(nn.Linear):
    def __init__(self, device="cuda"):
        super().__init__(8, 8, device=device)

    def forward(self, x):
        return Spend.apply(super().forward(x))


def batches(count=STEPS, device="cuda", **options):
    for batch in DataLoader(torch.ones(count, 8), pin_memory=device == "cuda", **options):
        yield batch.to(device, non_blocking=True)


def plain(model=None, data=None, after=lambda loss: None):
    model = model or Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in data or batches():
        loss = model(batch).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        after(loss)


def accumulation():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for n, batch in enumerate(batches(3 * STEPS), 1):
        model(batch).sum().backward()
        if n % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()


def scaler():
    model, scaler = Model(), torch.amp.GradScaler()
    # A fused optimizer is called whatever the simulated card's junk says of the gradients.
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for batch in batches():
        scaler.scale(model(batch).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        plain()


def prefetches_on_a_side_stream():
    def prefetched():
        side, source = torch.cuda.Stream(), batches()
        while True:
            with torch.cuda.stream(side):
                batch = next(source, None)
            if batch is None:
                return
            torch.cuda.current_stream().wait_stream(side)
            yield batch

    plain(data=prefetched())


def on_a_thread():
    thread = threading.Thread(target=plain)
    thread.start()
    thread.join()


def forked_workers():
    plain(data=batches(num_workers=2, multiprocessing_context="fork"))


def in_a_forked_child():
    child = multiprocessing.get_context("fork").Process(target=lambda: plain(after=torch.Tensor.item))
    child.start()
    child.join()


def on_the_second_card():
    plain(Model("cuda:1"), batches(device="cuda:1"))
    torch.cuda.synchronize(1)
    assert not torch._C._cuda_hasPrimaryContext(0)


def on_two_cards():
    """The second card has half of the parameters and all of the planted work, and the loss is on the first."""

    class Split(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(8, 8, device="cuda:0"), Model("cuda:1")

        def forward(self, x):
            return self.second(self.first(x).to("cuda:1")).to("cuda:0")

    plain(Split())
    torch.cuda.synchronize(1)


def with_no_optimizer():
    model = Model()
    for batch in batches():
        model(batch).sum().backward()
        with torch.no_grad():
            model.weight -= model.weight.grad


def evaluates_and_saves():
    model = Model()
    plain(model, batches(STEPS // 2))
    with torch.no_grad():
        for batch in batches(8):
            model(batch).sum().item()
    torch.save(model.state_dict(), "model.pt")
    plain(model, batches(STEPS // 2))


def captured(work, mode="global"):
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=side, capture_error_mode=mode):
        work()
    return graph


def graph_of_the_passes():
    model, x = Model(), torch.ones(1, 8, device="cuda")
    optimizer, side = torch.optim.SGD(model.parameters(), lr=0.1), torch.cuda.Stream()
    with torch.cuda.stream(side):
        model(x).sum().backward()
    torch.cuda.synchronize()
    optimizer.zero_grad()
    graph = captured(lambda: model(x).sum().backward())
    for batch in batches():
        x.copy_(batch)
        graph.replay()
        optimizer.step()


def graphed_callable():
    plain(torch.cuda.make_graphed_callables(Model(), (torch.ones(1, 8, device="cuda"),)))


def augment():
    spend(2)


def ranges():
    def after(loss):
        with record_function("ema"):
            spend(5)
        with torch.cuda.nvtx.range("metrics"):
            spend(3)
        augment()

    plain(after=after)


def short_steps():
    """Its steps are too short for all to be sampled."""
    model = nn.Linear(8, 8, device="cuda")
    plain(model, batches(2000), lambda loss: spend(1))


def behind_a_backlog():
    """The card has 3 s of work before the first mark, and the host does not wait for it until the tenth step."""
    model, losses = Model(), []

    def after(loss):
        losses.append(loss)
        if len(losses) == 10:
            loss.item()

    data = [torch.ones(1, 8, device="cuda")] * STEPS
    spend(3000)
    plain(model, data, after)


def fetches_between_the_passes():
    model, data = Model(), batches(STEPS + 1)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.1), next(data)
    for _ in range(STEPS):
        loss = model(batch).sum()
        batch = next(data)
        loss.backward()
        optimizer.step()


# These must end as they do bare.


def captures_on_another_thread():
    """The captures are the driver's own, as C++ and CuPy make, so the hook cannot see them."""
    driver, stop, statuses = ctypes.CDLL("libcuda.so.1"), threading.Event(), set()

    def capture():
        stream = ctypes.c_void_p(torch.cuda.Stream().cuda_stream)
        torch.cuda.is_current_stream_capturing()  # This gives the thread its context.
        for mode in (0, 1, 2) * 1000:
            if not stop.is_set():
                statuses.add(driver.cuStreamBeginCapture_v2(stream, mode))
                time.sleep(0.1)
                statuses.add(driver.cuStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p())))

    thread, model, x = threading.Thread(target=capture), Model(), torch.ones(1, 8, device="cuda")
    # No allocation may come during a global capture.
    plain(model, [x] * 3)
    thread.start()
    plain(model, [x] * STEPS, lambda loss: time.sleep(0.03))
    stop.set()
    thread.join()
    print("captures", statuses)


def captures_between_steps():
    x, modes = torch.ones(1, 8, device="cuda"), ["global", "thread_local", "relaxed"] * STEPS

    def work():
        time.sleep(0.06)  # Longer than the hook leaves between its reads.
        with record_function("inside"):
            x.add_(1)

    plain(data=batches(6), after=lambda loss: captured(work, modes.pop()).replay())
    print("captured")


def compiled():
    """Prints the graphs that the compiler makes."""

    def backend(graph, inputs):
        print(graph.code)
        return graph

    @torch.compile(backend=backend, fullgraph=True)
    def whole(x):
        with record_function("inside"):
            return layer(x).sin().sum()

    @torch.compile(backend=backend)
    def step(x):
        torch.cuda.nvtx.range_push("step")
        loss = layer(x).cos().sum()
        torch.cuda.nvtx.range_pop()
        loss.backward()

    layer = nn.Linear(8, 8, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    for batch in batches(6):
        whole(batch).backward()
        step(batch)
        optimizer.step()
    print(dict(torch._dynamo.utils.counters["frames"]), dict(torch._dynamo.utils.counters["stats"]))


def fails():
    def after(loss):
        steps.append(loss)
        if len(steps) == 5:  # The hook reads these steps' events before the fault.
            torch.cuda.synchronize()
            time.sleep(0.06)
        if len(steps) == 10 and torch.cuda.get_device_name().startswith("Simulated"):
            torch.cuda._sleep(-710)
        elif len(steps) == 10:
            torch._assert_async(torch.zeros(1, device="cuda"))
        if len(steps) == 10:
            time.sleep(0.5)
            with record_function("after the fault"):
                time.sleep(0.1)
            with record_function("and again"):
                torch.cuda.synchronize()

    steps = []
    try:
        plain(data=[torch.ones(1, 8, device="cuda")] * STEPS, after=after)
    except RuntimeError as error:
        print(len(steps), str(error).splitlines()[0], flush=True)
        os._exit(0)


def hangs():
    """The job goes on launching behind a kernel of a minute, and must not be made to wait for it."""
    model, x = nn.Linear(8, 8, device="cuda"), torch.ones(1, 8, device="cuda")
    plain(model, [x] * 3)
    spend(60_000)
    plain(model, [x] * 20, lambda loss: time.sleep(0.01))
    print("still busy:", not torch.cuda.current_stream().query(), flush=True)
    os._exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    if torch.cuda.is_initialized() and sys.argv[1] != "on_the_second_card":
        torch.cuda.synchronize()
