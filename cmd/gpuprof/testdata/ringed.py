"""Loops that wait until their marks go through the ring, and then try it."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import torch
from announced import load_probed
from torch.profiler import record_function

torch.set_num_threads(1)
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.0)


def train(steps, inside=lambda: None):
    for _ in range(steps):
        inside()
        weight.sum().backward()
        optimizer.step()


def writes():
    with open("/proc/thread-self/io") as counts:
        return next(line for line in counts if line.startswith("syscw"))


def await_ring():
    while True:
        before = writes()
        with record_function("waiting"):
            time.sleep(0.05)
        if writes() == before:
            return


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.05)


def ranges(name, count):
    for _ in range(count):
        with record_function(name):
            pass


def family():
    """The parent, a forked child and a child that the hook cannot reach each train, beside four threads."""
    await_ring()
    train(1)  # The first update tells the job's versions.
    before = writes()
    threads = [threading.Thread(target=ranges, args=(f"thread {n}", 20)) for n in range(4)]
    for thread in threads:
        thread.start()
    train(29)
    for thread in threads:
        thread.join()
    assert writes() == before
    if os.fork() == 0:
        train(10)
        await_ring()
        train(10)
        os._exit(0)
    assert os.wait()[1] == 0
    subprocess.run([sys.argv[2], sys.executable, __file__, "plain"], check=True)


def plain():
    train(15)


def engine():
    """As a stage of Megatron's pipeline does."""
    for _ in range(30):
        loss = weight.sum()
        torch.autograd.Variable._execution_engine.run_backward(
            (loss,), (torch.ones(()),), False, False, (), allow_unreachable=True, accumulate_grad=True
        )
        optimizer.step()
        time.sleep(0.03)


def sampled():
    await_ring()
    train(50, lambda: (ranges("FSDP::all_gather (layer)", 3), ranges("mine", 2)))


def dear():
    await_ring()
    train(400, lambda: ranges("mine", 100))


def flood():
    await_ring()
    open("ready", "w").close()
    sys.stdin.read()
    train(10_000)
    open("done", "w").close()
    time.sleep(1)


def launching():
    cuda = load_probed("libcuda.so.1")
    if os.fork() == 0:
        # A forked child has only a tripwire at first. Its calls are probed once cuInit has tripped that.
        load_probed("libcuda.so.1")
        os.remove(f"probed-{os.getpid()}-libcuda.so.1")
        cuda.cuInit()
        load_probed("libcuda.so.1")
        train(20, lambda: cuda.cuLaunchKernel(ctypes.c_int64(0)))
        os._exit(0)
    os.wait()


def compiling():
    from torch._inductor.compile_worker.subproc_pool import SubprocPool

    pool = SubprocPool(4)
    print(pool.submit(os.getpid).result())
    train(3)
    pool.shutdown()


def forking():
    train(5)
    await_file("fork")
    if os.fork() == 0:
        while not os.path.exists("stop"):
            train(1, lambda: time.sleep(0.05))
        os._exit(0)
    os.wait()


globals()[sys.argv[1]]()
