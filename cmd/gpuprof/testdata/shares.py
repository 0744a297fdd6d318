"""Computes and sleeps in known shares, with no PyTorch. Its one argument is for how many seconds."""

import json
import sys
import threading
import time


def compute(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def encode(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        json.dumps([0.1] * 100, indent=1)


def rest(seconds, password="hunter2"):
    time.sleep(seconds)


def step():
    compute(0.013)
    encode(0.007)
    rest(0.021)


def loop():
    until = time.monotonic() + float(sys.argv[1])
    while time.monotonic() < until:
        step()


if sys.argv[2:] == ["thread"]:
    threading.Thread(target=loop).start()
else:
    loop()
