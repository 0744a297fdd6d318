"""Sleeps in a forked child, which no PR_SET_PTRACER of its parent's would cover. It imports only what is built in."""

import posix
import sys
import time


def nap():
    time.sleep(float(sys.argv[1]))


if posix.fork():
    posix.wait()
else:
    nap()
