"""Follows the recorder's plans: decides at which steps a capture starts and stops, and tells the recorder."""

from __future__ import annotations

import os
import sys
from _thread import get_native_id
from time import monotonic_ns, sleep

from . import settings
from .failures import is_the_jobs
from .guard import after_fork, at_exit
from .pipe import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .profiler import Profiler

_SCRATCH = settings.DIRECTORY
_PLANS = os.path.join(_SCRATCH, "plans")
_LOOK_EVERY_NS = 250_000_000
# A capture ends with the step in which it passes the first limit, or at any mark after the second.
_SOFT_LIMIT_S, _HARD_LIMIT_S = 15, 60
_JOB_ENDED = "the job ended"


class _Capture:
    def __init__(self, plan: int, first: int, steps: int) -> None:
        self.plan, self.first, self.wanted = plan, first, steps
        self.profiler: Profiler | None = None
        self.steps = self.pause_ns = 0
        self.prepared_at = monotonic_ns()
        # This is 0 during the warm-up step.
        self.began_at = 0

    def age_s(self) -> float:
        return (monotonic_ns() - (self.began_at or self.prepared_at)) / 1e9


current: _Capture | None = None
_plans: list[tuple[int, ...]] = []
_done: set[int] = set()
_next_look = 0
_is_working = False
# A forked child must neither use its parent's profiler nor free it.
_inherited: list[_Capture] = []

# The job's own profilers that are prepared or running, by id.
rivals: set[int] = set()
# The ranges that began during a capture and have not ended, by id.
open_ranges: dict[int, Any] = {}


def is_working() -> bool:
    """Says that the caller was called by the hook, and not by the job."""
    return _is_working and get_native_id() == os.getpid()


def before_step(step: int) -> None:
    global current
    if _is_working or _inherited:
        return
    if current is not None:
        _work(lambda capture: _advance(capture, step))
        return
    _look_for_plans()
    for plan, first, steps in _plans:
        # The step before warms the profiler up, and lets the ranks fall back into line.
        if plan not in _done and step >= first - 1:
            _done.add(plan)
            current = _Capture(plan, first, steps)
            send(f"capturing {plan}")
            _work(lambda capture: _prepare(capture, step))
            return


def idle_until() -> int:
    """Gives the time before which before_step has nothing to do."""
    if current is not None or any(plan[0] not in _done for plan in _plans):
        return 0
    # With no PyTorch there are no captures.
    return monotonic_ns() + _LOOK_EVERY_NS if _inherited or "torch" not in sys.modules else _next_look


def check_time() -> None:
    if current is not None and current.age_s() > _HARD_LIMIT_S:
        _stop(f"it reached its limit of {_HARD_LIMIT_S} s")


def give_way() -> None:
    """Runs before the job's own profiler is prepared. Only the main thread can stop ours."""
    if get_native_id() == os.getpid():
        _stop("the job started its own profiler")
    else:
        while (capture := current) is not None and capture.age_s() < _SOFT_LIMIT_S:
            sleep(0.01)
    if open_ranges:
        from .profiler import end_ranges

        end_ranges(open_ranges)


def _look_for_plans() -> None:
    global _plans, _next_look
    if (now := monotonic_ns()) < _next_look or "torch" not in sys.modules:
        return
    _next_look = now + _LOOK_EVERY_NS
    try:
        with open(_PLANS, "rb", buffering=0) as file:
            _plans = [tuple(map(int, line.split())) for line in file.readall().splitlines()]
    except OSError as error:
        if error.errno is None:
            raise  # It is the job's own.
        _plans = []


def _prepare(capture: _Capture, step: int) -> str | None:
    from . import profiler

    if why := "the job's own profiler was running" if rivals else profiler.obstacle(_SCRATCH):
        return why
    profiler.end_ranges(open_ranges)
    capture.profiler = profiler.Profiler()
    capture.profiler.prepare()
    return _advance(capture, step)


def _advance(capture: _Capture, step: int) -> str | None:
    """Gives None to go on, or else why the capture ends, which is "" if it is whole."""
    if capture.profiler is None or capture.profiler.must_wait():
        return None
    if rivals:
        return "the job started its own profiler"
    if not capture.began_at:
        if step >= capture.first:
            capture.profiler.start()
            capture.began_at = monotonic_ns()
            capture.profiler.mark_step()
        return None
    capture.profiler.mark_step()
    capture.steps += 1
    if capture.steps >= capture.wanted:
        return ""
    return f"it reached its limit of {_SOFT_LIMIT_S} s" if capture.age_s() > _SOFT_LIMIT_S else None


def _stop(why: str) -> None:
    if not _is_working:
        _work(lambda capture: None if capture.profiler and capture.profiler.must_wait() else why)


def _work(action: Callable[[_Capture], str | None]) -> None:
    """Runs an action on the current capture, and ends that if the action gives a reason or fails."""
    global current, _is_working
    if (capture := current) is None:
        return
    why: str | None = "the job was interrupted"
    _is_working, began = True, monotonic_ns()
    try:
        why = _attempt(lambda: action(capture), is_quiet=True)
    finally:
        try:
            if why is not None:
                why = _end(capture, why)
        finally:
            capture.pause_ns += monotonic_ns() - began
            _is_working = False
            if why is not None:
                current = None
                words = why.encode("ascii", "replace").decode()[:300].split()
                send(
                    f"captured {capture.plan} {capture.steps} {capture.began_at} {capture.pause_ns} {' '.join(words)}"
                )


def _attempt(action: Callable[[], str | None], is_quiet: bool) -> str | None:
    from .quiet import quietly

    try:
        return quietly(action) if is_quiet else action()
    except Exception as error:
        if is_the_jobs(error):
            raise
        return f"PyTorch's profiler failed with {type(error).__name__}: {error}"


def _end(capture: _Capture, why: str) -> str:
    if (profiler := capture.profiler) is None:
        return why
    steps, capture.steps = capture.steps, 0

    def stop_and_save() -> None:
        try:
            # CUPTI is torn down some time later, which would break the job's own profiler, or its exit.
            profiler.stop(is_cupti_wanted=bool(rivals) or why == _JOB_ENDED)
            if steps > 0:
                profiler.save(os.path.join(_SCRATCH, f"trace-{os.getpid()}-{capture.began_at}.json"))
            capture.steps = steps
        finally:
            profiler.free()

    try:
        # If a collective hangs here, NCCL's last words must reach the job's standard error.
        _attempt(profiler.drain, is_quiet=False)
    finally:
        failure = _attempt(stop_and_save, is_quiet=True)
    return failure or why


def _forget() -> None:
    global current, _is_working, _next_look
    _done.clear()
    _is_working, _next_look = False, 0
    if current is not None:
        _inherited.append(current)
        if current.profiler is not None:
            current.profiler.silence_in_child()
        current = None


after_fork(_forget)
at_exit(_stop, _JOB_ENDED)
