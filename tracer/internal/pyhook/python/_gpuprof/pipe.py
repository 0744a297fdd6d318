"""Sends lines to the recorder. It never waits and never raises."""

from __future__ import annotations

import fcntl
import os
from _thread import get_native_id
from os import write
from time import monotonic_ns

from . import settings
from .guard import after_fork

_PATH = os.path.join(settings.DIRECTORY, "marks")
# The job's own files then get the numbers that they would have had.
_LOWEST_DESCRIPTOR = 900
# The open pipe is tagged with a signal for I/O, which is never sent. fstat would make the next write update its inode.
_TAG = 61
_COST_WORTH_TELLING_NS = 20_000

_descriptor = -1
_pid = _namespace = ""
_cost_ns = 0


def dup_to_high_number(descriptor: int) -> int:
    """Gives a copy with a high number."""
    lowest = min(_LOWEST_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") * 7 // 8)
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)


def _identify() -> None:
    global _pid, _namespace
    _namespace = f"@{os.stat('/proc/self/ns/pid').st_ino}" if os.path.exists("/proc/self/ns/pid") else ""
    _pid = str(os.getpid())


def _connect() -> None:
    global _descriptor
    # With a reading end of its own, a write raises no SIGPIPE when the recorder has gone.
    low = os.open(_PATH, os.O_RDWR | os.O_NONBLOCK)
    try:
        fcntl.fcntl(low, fcntl.F_SETSIG, _TAG)
        _descriptor = dup_to_high_number(low)
    finally:
        os.close(low)


def _is_connected() -> bool:
    """The job may have closed the descriptor, and must never get a mark in a file that has taken its number."""
    try:
        return _descriptor >= 0 and fcntl.fcntl(_descriptor, fcntl.F_GETSIG) == _TAG
    except OSError as error:
        if error.errno is None:
            raise
        return False


def _forget_parent() -> None:
    """The child keeps the descriptor, since it may give up the right to open the pipe."""
    global _pid, _cost_ns
    _pid, _cost_ns = "", 0


after_fork(_forget_parent)


def send(mark: str, at: int = 0, thread: int = 0) -> bool:
    """Says whether it could. The mark's time is now, and its thread the caller's, unless they are given."""
    global _cost_ns, _descriptor
    try:
        now = monotonic_ns()
        if not _is_connected():
            _connect()
        if not _pid:
            _identify()
        sender = f"{at or now} {_pid}.{thread or get_native_id()}{_namespace} "
        lines = f"{sender}{mark}\n"
        if at and _cost_ns > _COST_WORTH_TELLING_NS:
            lines, _cost_ns = f"{lines}{sender}cost {_cost_ns}\n", 0
        write(_descriptor, lines.encode("utf-8", "replace"))
        _cost_ns += monotonic_ns() - now
    except OSError as error:
        if error.errno is None:
            raise  # It is the job's own, as a TimeoutError from its signal handler is.
        # The recorder sees for itself that the pipe was full.
        if not isinstance(error, BlockingIOError):
            _descriptor, _cost_ns = -1, 0
        return False
    except RecursionError:
        return False
    return True
