"""Starts gpuprof's hook, then steps aside for the sitecustomize that it hides. Python 2 may run this too."""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))

try:
    if sys.hexversion >= 0x03090000:
        __import__("_gpuprof").start(_here)
except Exception:  # noqa: BLE001, S110 (nothing may reach the job)
    pass

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_this = sys.modules.pop("sitecustomize")
# If there is no other, site expects the ImportError.
__import__("sitecustomize")
