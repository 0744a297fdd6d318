"""A real PyTorch loop that drives the stand-in libcuda as a CUDA job would."""

import ctypes
import sys
import threading
import time

# It is loaded first, so that its probes are on long before PyTorch is ready.
cuda = ctypes.CDLL("libcuda.so.1")

import torch
from torch.utils.data import DataLoader

mode, steps = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(1)
MS = 1_000_000
if mode in ("graph", "threads", "tenth"):  # The others also run in a container that has only this file.
    from clock import note, timed


def launch(count, device_ns):
    for _ in range(count):
        cuda.cuLaunchKernel(ctypes.c_int64(device_ns))


def forward():
    """Stands for a model whose layers take the host this long to launch."""
    time.sleep(0.05)


class OnAutogradThread(torch.autograd.Function):
    """With CUDA, backward runs on another thread while the training thread waits."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        def work():
            launch(5, 4 * MS)
            with timed("wait"):
                cuda.cuEventSynchronize()

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return gradient


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if mode == "graph":
    cuda.cuStreamBeginCapture_v2()
    launch(7, 0)
    cuda.cuStreamEndCapture()

synchronized = time.monotonic()
for step, batch in enumerate(DataLoader(torch.ones(steps, 4))):
    if mode == "graph":
        cuda.cuGraphLaunch(ctypes.c_int64(20 * MS))
        time.sleep(0.003)
    elif mode == "threads":
        cuda.cuMemcpyHtoDAsync_v2(None, None, ctypes.c_size_t(4096))
        launch(3, 0)
        OnAutogradThread.apply(model(batch)).sum().backward()
    elif mode == "tenth":
        launch(2, 10 * MS)
        model(batch).sum().backward()
    elif mode == "hot":
        launch(1000, 0)
        model(batch).sum().backward()
    elif mode in ("launches", "syncs"):
        launch(60, 0)
        for _ in range(20 if mode == "syncs" else 0):
            cuda.cuStreamSynchronize()
        forward()
        model(batch).sum().backward()
    elif mode == "ranges":
        for _ in range(100):
            with torch.autograd.profiler.record_function("layer"):
                pass
        time.sleep(0.01)  # Ranges back to back could overflow the ring on a busy machine.
        model(batch).sum().backward()
    if mode == "graph" or mode == "tenth" and step % 10 == 9:
        cuda.cuStreamSynchronize()
        before, synchronized = synchronized, time.monotonic()
        note(step=(synchronized - before) / (10 if mode == "tenth" else 1))
    optimizer.step()
