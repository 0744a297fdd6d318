"""Planted delays, and the job's own measure of what they took. Tests hold gpuprof's times to that."""

import contextlib
import os
import statistics
import threading
import time

pauses = {}


def pause(seconds):
    pauses.setdefault(threading.get_ident(), []).append((seconds, time.monotonic()))
    time.sleep(seconds)


def tell_lateness():
    """Prints the milliseconds, over the whole loop, that were not planted. Medians leave out one-off work."""
    main = pauses.get(threading.main_thread().ident)
    excess = {}
    for each in [main] if main else pauses.values():
        for (seconds, began), (_, next_began) in zip(each, each[1:]):
            excess.setdefault(seconds, []).append(next_began - began - seconds)
    total = sum(len(each) * statistics.median_low(each) for each in excess.values() if len(each) >= 5)
    os.write(1, f"unplanted {os.getpid()} {1000 * total:.2f}\n".encode())
    pauses.clear()


def note(**seconds):
    """Adds times to clock.csv, beside the run. A job that runs bare leaves no file."""
    if os.path.isdir("run"):
        with open("clock.csv", "a") as file:
            file.writelines(f"{os.getpid()},{name},{1000 * took:.4f}\n" for name, took in seconds.items())


@contextlib.contextmanager
def timed(name):
    began = time.monotonic()
    yield
    note(**{name: time.monotonic() - began})
