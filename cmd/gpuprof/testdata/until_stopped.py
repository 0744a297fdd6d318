"""Trains on the stand-in card until there is a file named stop, and keeps its count of steps in one named count."""

import ctypes
import os
import time
from pathlib import Path

import torch
from plant import batches, parts, take_step

torch.set_num_threads(1)
cuda = ctypes.CDLL("libcuda.so.1")
marks = os.open(os.environ["GPUPROF_MARKS"], os.O_RDWR | os.O_NONBLOCK)


def mark(text):
    os.write(marks, f"{time.monotonic_ns()} {os.getpid()} {text}\n".encode())


model, optimizer = parts()
mark("total 5000")
for step, batch in enumerate(batches(5000)):
    cuda.cuLaunchKernel(ctypes.c_int64(0))
    cuda.cuStreamSynchronize()
    mark("value loss 2.25")
    take_step(model, optimizer, batch)
    Path("next").write_text(str(step + 1))
    os.replace("next", "count")
    if Path("stop").exists():
        break
