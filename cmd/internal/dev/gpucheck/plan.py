"""What the workloads do, which the checks hold the figures to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
# Each is a rule's name, as in check_rules.py, and what the card did. None means that it cannot be measured.
Measurements = Iterator[tuple[str, object]]

WARMUP, STEPS, GRAPH_KERNELS, SPIN_CYCLES = 3, 100, 10, 40_000_000
MIB = 1 << 20
COPY_BYTES, REDUCE_BYTES, UPLOAD_BYTES = (MIB, 2 * MIB, 4 * MIB), 4 * MIB, 256 * MIB

# A graph's capture modes, in the order of CUstreamCaptureMode.
MODES = ("global", "thread-local", "relaxed")
# Who makes a call during a capture: whether it is the capturing thread, and the mode that it has given itself.
CALLERS = {
    "its own thread": (True, "global"),
    "its own thread, once relaxed": (True, "relaxed"),
    "another thread": (False, "global"),
    "another thread, once thread-local": (False, "thread-local"),
    "another thread, once relaxed": (False, "relaxed"),
}
# The status of a call that a capture forbids, and then that of ending the capture.
REFUSED = [900, 901]
DEVICE_ASSERT = 710
