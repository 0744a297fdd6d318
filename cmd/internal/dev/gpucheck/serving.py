"""A worker's side of its pipes to the harness."""

from __future__ import annotations

import json
import os
import select
import sys
import time
from collections.abc import Callable

from plan import WARMUP, Json

Step = Callable[[], object]


def take(step: Step, count: int) -> Json:
    """Takes count steps, or fewer if standard input ends."""
    seconds: list[float] = []
    returned = []
    while len(seconds) < count and not select.select([sys.stdin], [], [], 0)[0]:
        start = time.perf_counter()
        returned.append(step())
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "returned": returned, "pid": os.getpid()}


def say(answer: Json) -> None:
    print("\nanswer", json.dumps(answer), flush=True)


def serve(step: Step, trace: Callable[[Step, str], Json]) -> None:
    """Warms up, then answers each line of standard input: a number of steps, or a path for a trace."""
    say(take(step, WARMUP))
    for request in map(json.loads, sys.stdin):
        say(take(step, request) if isinstance(request, int) else trace(step, request))
