"""Computes and sleeps in known shares, with no PyTorch, for so many steps. Then it prints the shares."""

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


spent = {"compute": 0.0, "encode": 0.0, "rest": 0.0}


def step():
    """Each part is long beside the time that a sampler may wait for a busy core."""
    for part, seconds in (compute, 0.093), (encode, 0.047), (rest, 0.151):
        began = time.monotonic()
        part(seconds)
        spent[part.__name__] += time.monotonic() - began


def loop():
    for _ in range(int(sys.argv[1])):
        step()
    print(json.dumps({name: 100 * seconds / sum(spent.values()) for name, seconds in spent.items()}))


if sys.argv[2:] == ["thread"]:
    threading.Thread(target=loop).start()
else:
    loop()
