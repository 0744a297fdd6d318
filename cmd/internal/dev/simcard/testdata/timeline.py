"""Reads what the card really did."""

import contextlib
import os
from collections import namedtuple

MS = 1_000_000
Run = namedtuple("Run", "launched start end card name")


def timeline(pid=None):
    path = f"{os.environ['SIMCARD_DIR']}/timeline-{pid or os.getpid()}"
    if not os.path.exists(path):
        return []
    with open(path) as file:
        lines = [line.rstrip("\n").split(" ", 4) for line in file]
    return [Run(*map(int, fields[:4]), fields[4]) for fields in lines]


@contextlib.contextmanager
def watched():
    """Gives a list that afterwards has what the block ran."""
    runs, before = [], len(timeline())
    yield runs
    runs += timeline()[before:]


def named(part, runs):
    return [run for run in runs if part in run.name]
