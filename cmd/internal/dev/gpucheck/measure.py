"""The worker that measures the card's rules. It answers once for each, and then with nothing."""

from __future__ import annotations

import os
import traceback

import measure_costs as costs
import measure_errors as errors
import measure_waits as waits
from workloads import say

GROUPS = (
    costs.context,
    waits.queue,
    waits.copies,
    waits.memory,
    waits.waits,
    costs.calls,
    costs.rates,
    costs.streams,
    errors.events,
    errors.captures,
    errors.captured,
    errors.crossings,
    errors.fault,
)

if __name__ == "__main__":
    for group in GROUPS:
        try:
            for what, value in group():
                say({"what": what, "value": value})
        except Exception:  # noqa: BLE001 (the other groups may still work)
            traceback.print_exc()
    say({})
    os._exit(0)  # After the fault, PyTorch would abort as it freed its tensors.
