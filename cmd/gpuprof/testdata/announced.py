"""For jobs that calls_test.go's startAnnouncingProbes runs."""

import ctypes
import glob
import os
import time


def load_probed(path):
    """Loads a library, and waits until its probes are on."""
    library, name = ctypes.CDLL(path), os.path.basename(path).split(".")[0]
    while not glob.glob(f"probed-{os.getpid()}-{name}.*"):
        time.sleep(0.01)
    return library
