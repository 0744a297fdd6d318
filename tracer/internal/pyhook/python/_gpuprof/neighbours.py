"""Asks NVML who else is on a card that has run out, as PyTorch has just done for its own message.

The recorder asks only once a second, and a job may not outlive its neighbour's arrival by so long.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any

_MAX_PROCESSES, _NOT_AVAILABLE = 256, (1 << 64) - 1


class _Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("bytes", ctypes.c_ulonglong), ("instances", ctypes.c_uint * 2))


def _holders(card: Any) -> dict[int, int]:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1", os.RTLD_NOLOAD)
        list_processes = nvml.nvmlDeviceGetComputeRunningProcesses_v3
        address = f"{card.pci_domain_id:08X}:{card.pci_bus_id:02X}:{card.pci_device_id:02X}.0".encode()
    except (OSError, AttributeError):
        return {}  # PyTorch has not loaded it, or either is too old.
    handle, count, listed = ctypes.c_void_p(), ctypes.c_uint(_MAX_PROCESSES), (_Process * _MAX_PROCESSES)()
    if nvml.nvmlInit_v2():
        return {}
    try:
        if nvml.nvmlDeviceGetHandleByPciBusId_v2(address, ctypes.byref(handle)):
            return {}
        if list_processes(handle, ctypes.byref(count), listed):
            return {}
    finally:
        nvml.nvmlShutdown()  # NVML counts its users.
    return {each.pid: each.bytes for each in listed[: count.value] if each.bytes != _NOT_AVAILABLE}


def on(card: Any, own_bytes: int | None) -> dict[str, object]:
    """Takes a card's properties, and what this process's allocator holds there, or None if it has no context."""
    holders = _holders(card)
    if not holders:
        return {}
    if own_bytes is not None:
        # In a container these may be the host's pids. It is then the least of those that hold enough.
        enough = [pid for pid in sorted(holders, key=holders.__getitem__) if holders[pid] >= own_bytes]
        holders.pop(os.getpid() if os.getpid() in holders or not enough else enough[0], None)
    return {
        "others_bytes": sum(holders.values()),
        "other_pid": max(holders, key=holders.__getitem__, default=None),
    }
