"""Probes go on a moment after a library is mapped. A job that must be seen whole waits for them."""

import time


def has_probes(library):
    """A breakpoint gives the process its own copy of that page of code."""
    is_code = False
    with open("/proc/self/smaps") as mappings:
        for line in mappings:
            words = line.split()
            if not words[0].endswith(":"):
                is_code = "x" in words[1] and library in words[-1]
            elif is_code and words[0] == "Anonymous:" and int(words[1]) > 0:
                return True
    return False


def await_probes(library):
    while not has_probes(library):
        time.sleep(0.05)
    time.sleep(0.2)  # The rest follow the first.
