"""Planted delays, and the job's own measure of what a busy machine added to them."""

import os
import statistics
import threading
import time

pauses = []


def pause(seconds):
    if threading.current_thread() is threading.main_thread():
        pauses.append((seconds, time.monotonic()))
    time.sleep(seconds)


def tell_lateness():
    """Prints the milliseconds, over the whole loop, that were not planted. Medians leave out one-off work."""
    excess = {}
    for (seconds, began), (_, next_began) in zip(pauses, pauses[1:]):
        excess.setdefault(seconds, []).append(next_began - began - seconds)
    total = sum(len(each) * statistics.median_low(each) for each in excess.values() if len(each) >= 5)
    os.write(1, f"unplanted {os.getpid()} {1000 * total:.2f}\n".encode())
