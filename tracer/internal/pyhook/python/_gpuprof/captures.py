"""Follows the recorder's plans: decides at which steps a capture starts and stops, and tells the recorder.

A reason to end or skip one is its cause and, after a " | ", any remedy.
"""

from __future__ import annotations

import os
import sys
from _thread import get_native_id
from time import monotonic_ns, sleep

from . import settings
from .failures import is_raised_by_job
from .guard import after_fork, at_exit, wrap
from .pipe import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .profiler import Profiler

_PLANS = os.path.join(settings.DIRECTORY, "plans")
_LOOK_EVERY_NS = 250_000_000
# A capture ends with the step in which it passes the first limit, or at any mark after the second.
_SOFT_LIMIT_S, _HARD_LIMIT_S = 15, 60
_JOB_ENDED = "the job ended"
_JOB_PROFILER_STARTED = "the job started its own profiler"


class _Capture:
    def __init__(self, plan: int, first: int, steps: int) -> None:
        self.plan, self.first, self.wanted = plan, first, steps
        self.profiler: Profiler | None = None
        self.steps = self.pause_ns = 0
        self.prepared_at = monotonic_ns()
        # This is 0 during the warm-up step.
        self.began_at = 0
        # The first mark after that. A step may end at the mark that starts a capture, so this one says which is first.
        self.first_mark_at = 0
        # Why it must end at the next mark. Another thread may set this.
        self.must_end: str | None = None

    def age_s(self) -> float:
        return (monotonic_ns() - (self.began_at or self.prepared_at)) / 1e9


current: _Capture | None = None
_plans: list[tuple[int, ...]] = []
_done: set[int] = set()
_next_look = 0
_is_working = False
# The job has started a profiler of its own since the last capture was prepared.
_job_has_profiled = False
# A forked child must neither use its parent's profiler nor free it.
_inherited: list[_Capture] = []

# The job's own profilers that are prepared or running, by id.
_job_profilers: set[int] = set()
# The ranges that began during a capture and have not ended, by id.
open_ranges: dict[int, Any] = {}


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


def note_mark() -> None:
    if current is not None and current.began_at and not current.first_mark_at:
        current.first_mark_at = monotonic_ns()


def check_time() -> None:
    """Runs as a phase begins, and ends a capture that cannot wait for the end of its step."""
    if _is_working or (capture := current) is None or capture.profiler is None:
        return
    note_mark()
    why = capture.must_end or capture.profiler.overflow()
    if capture.age_s() > _HARD_LIMIT_S:
        why = f"it reached its limit of {_HARD_LIMIT_S} s"
    if why and not capture.profiler.is_in_backward():
        _stop(why)


def watch_job_profilers(module: object) -> None:
    """Only one can run at a time. module is torch.autograd.profiler, beneath torch.profiler, or its legacy twin."""
    for name in ("profile", "emit_nvtx", "emit_itt"):
        if profiler := getattr(module, name, None):
            wrap(
                profiler, "_prepare_trace" if hasattr(profiler, "_prepare_trace") else "__enter__", _give_way
            )
            wrap(
                profiler, "__exit__", lambda args, _: id(args[0]), lambda key, _: _job_profilers.discard(key)
            )


def _give_way(args: Any, kwargs: Any) -> None:
    """Runs before a PyTorch profiler is prepared, which may be the hook's own."""
    global _job_has_profiled
    if not getattr(args[0], "enabled", True) or (_is_working and get_native_id() == os.getpid()):
        return
    _job_profilers.add(id(args[0]))
    _job_has_profiled = True
    _end_now(_JOB_PROFILER_STARTED)
    if open_ranges:
        from .profiler import end_ranges

        end_ranges(open_ranges)


def _make_way_for(tool: str) -> None:
    """Runs before another client of CUPTI starts."""
    _end_now(f"the job turned to {tool}, and CUPTI takes one client")


def _end_now(why: str) -> None:
    """Only the main thread can stop the profiler."""
    if (capture := current) is None:
        return
    capture.must_end = why
    if get_native_id() == os.getpid():
        _stop(why)
    else:
        deadline = monotonic_ns() + _SOFT_LIMIT_S * 10**9
        while current is capture and monotonic_ns() < deadline:
            sleep(0.01)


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
    global _job_has_profiled
    from . import cupti, profiler

    if _job_profilers:
        return profiler.JOB_PROFILER_WAS_RUNNING
    cupti.kineto_is_attached, _job_has_profiled = cupti.kineto_is_attached or _job_has_profiled, False
    capture.profiler = profiler.Profiler()
    if why := capture.profiler.obstacle(settings.DIRECTORY):
        return why
    profiler.end_ranges(open_ranges)
    capture.profiler.prepare(_make_way_for)
    return _advance(capture, step)


def _advance(capture: _Capture, step: int) -> str | None:
    """Gives None to go on, or else why the capture ends, which is "" if it is whole."""
    if capture.profiler is None or capture.profiler.must_wait():
        return None
    if why := _JOB_PROFILER_STARTED if _job_profilers else capture.must_end or capture.profiler.overflow():
        return why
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
    if capture.age_s() > _SOFT_LIMIT_S:
        return f"it reached its limit of {_SOFT_LIMIT_S} s"
    return capture.profiler.lack_of_room(capture.steps)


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
        why = _attempt(lambda: action(capture))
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
                times = f"{capture.began_at} {capture.first_mark_at} {capture.pause_ns}"
                send(f"captured {capture.plan} {capture.steps} {times} {' '.join(words)}")


def _attempt(action: Callable[[], str | None]) -> str | None:
    from .quiet import quietly

    try:
        return quietly(action)
    except Exception as error:
        if is_raised_by_job(error):
            raise
        return f"PyTorch's profiler failed with {type(error).__name__}: {error}"


def _end(capture: _Capture, why: str) -> str:
    if (profiler := capture.profiler) is None:
        return why
    steps, capture.steps = 0 if profiler.is_too_large_to_save() else capture.steps, 0

    def stop_and_save() -> None:
        try:
            # Tearing CUPTI down gains nothing for the job's own profiler, or for its exit.
            profiler.stop(keeps_events=steps > 0, is_cupti_wanted=bool(_job_profilers) or why == _JOB_ENDED)
            if steps > 0:
                profiler.save(
                    os.path.join(settings.DIRECTORY, f"trace-{os.getpid()}-{capture.began_at}.json")
                )
            capture.steps = steps
        finally:
            profiler.free()

    return _attempt(stop_and_save) or why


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
