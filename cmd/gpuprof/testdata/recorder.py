"""Lets a job wait for its recorder, however busy the machine is."""

import glob
import os
import time


def await_recorder():
    """Returns once a recorder in ./run has seen all that came before. It renews its feed once a second."""
    for feed in glob.glob("run/.live-*"):
        for _ in range(2):
            before = os.stat(feed).st_mtime_ns
            while os.stat(feed).st_mtime_ns == before:
                time.sleep(0.1)
