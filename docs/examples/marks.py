"""Tells gpuprof where a loop's steps and phases are. Copy it into your project."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def mark(text: str) -> None:
    if path := os.environ.get("GPUPROF_MARKS"):
        with suppress(OSError), open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as pipe:
            pipe.write(f"{time.monotonic_ns()} {os.getpid()} {text}\n".encode())


@contextmanager
def phase(name: str) -> Iterator[None]:
    mark(f"begin {name}")
    try:
        yield
    finally:
        mark(f"end {name}")
