"""Stores marks in memory that the recorder shares, with no system call and no formatting.

A mark is a line of the pipe's protocol that has been given a number. The ring is offered to the
recorder through the pipe, and marks go that way too until it has been accepted, or if it never is.
marks/ring_linux.go has the layout, and the preloaded library numbers the slots, since it stores some too.
"""

from __future__ import annotations

import fcntl
import os
from _thread import _local, get_ident, get_native_id
from array import array
from itertools import count
from struct import Struct
from time import monotonic_ns

from . import next_sequence, pipe, share_ring
from .guard import after_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The words of the header that the recorder writes, and those that the hook does.
ACCEPTED, RANGES_PER_SECOND, CLOCK_NS_PER_SECOND = 0, 1, 2
_COST_NS, _COST_SAMPLES, RANGES_SKIPPED, RANGES_PASSED, CLOCK_COST_NS = 8, 9, 10, 11, 12
# This is added to a mark's number if a reading will say when the GPU reached it.
TIMED = 1 << 31
_HEADER_BYTES = 128
_TEXTS, _TEXT_BYTES = 4096, 80
_SLOTS, _SLOT_BYTES = 32768, 40
_LAST_SLOT = _SLOTS - 1
_SLOTS_AT = _HEADER_BYTES + _TEXTS * _TEXT_BYTES
_BYTES = _SLOTS_AT + _SLOTS * _SLOT_BYTES
_LONGEST_SAMPLE_NS = 20_000

# Python may have been built without these.
_MFD_CLOEXEC_AND_SEALABLE, _F_ADD_SEALS, _SEAL_SIZE = 3, 1033, 6
_READ_WRITE, _MAP_SHARED = 3, 1

_store_text = Struct(f"{_TEXT_BYTES}s").pack_into


class Mark:
    """One that begins or ends a phase also anchors the CUDA calls that follow it."""

    __slots__ = ("begins", "is_bracket", "number", "phase", "text")

    def __init__(self, text: str, phase: str = "") -> None:
        self.text, self.phase, self.begins = text, phase, text.startswith(("begin", "open"))
        self.is_bracket = text.startswith(("begin", "open", "end", "close"))
        self.number = next(_numbers)
        if self.number >= _TEXTS:
            self.number = 0  # It will go by the pipe.
            return
        _marks.append(self)
        if _memory is not None:
            self.write_text(_memory)

    def write_text(self, memory: memoryview) -> None:
        _store_text(memory, _HEADER_BYTES + self.number * _TEXT_BYTES, self.text.encode("utf-8", "replace"))


class _Thread(_local):
    def __init__(self) -> None:
        self.id = get_native_id() << 32


_numbers = count(1)
_marks: list[Mark] = []
# The probes read the latest anchor's time here. A forked child has its own copy, at the same address.
_anchor_memory = array("q", [0])
_anchor = memoryview(_anchor_memory)
# This is true of a process whose PyTorch is marked, and of its forked children.
marks_torch = False
# The marks that put_fast_path has stored and the step counter has yet to see.
uncounted: list[Mark] = []
# The GPU's clock sees each mark and its time here, and gives TIMED or 0.
observe: Callable[[Mark, int], int] | None = None
# The allocator's gauge sees each phase's mark and its time here, unless that is before next_read_at.
read_memory: Callable[[Mark, int], None] | None = None
next_read_at = 0
# The time of the last mark at which it read. It counts that cost itself.
last_read_at = 0
# By thread, the phases that it has marked while it captures a CUDA graph.
_held: dict[int, set[str]] = {}

header: Any
_memory: memoryview | None
# Each has one word of every slot.
_times: Any
_texts: Any
_sequences: Any
_abouts: Any
_values: Any
_is_read: bool
_unsent: list[str] | None
_fast_until = _fast_thread = 0
_thread = _Thread()


def _start_afresh() -> None:
    global header, _memory, _is_read, _unsent, _thread, _fast_until
    header, _memory, _is_read, _unsent = [0] * (_HEADER_BYTES // 8), None, False, None
    _thread, _fast_until = _Thread(), 0
    share_ring(0, 0)
    uncounted.clear()
    _held.clear()


_start_afresh()
after_fork(_start_afresh)


def allow_fast_path_until(time: int) -> None:
    """Lets the calling thread's phases go by put_fast_path."""
    global _fast_until, _fast_thread
    _fast_until, _fast_thread = time if _is_read and not _held else 0, get_ident()


def hold_phases() -> None:
    """Keeps the calling thread's phases from the recorder, until release_phases."""
    _held[get_ident()] = set()
    allow_fast_path_until(0)


def release_phases() -> set[str]:
    # A relaxed capture may end on another thread.
    return _held.pop(get_ident() if get_ident() in _held else next(iter(_held), 0), set())


def holds_phases() -> bool:
    return bool(_held) and get_ident() in _held


def thread_id() -> int:
    """Gives the calling thread, as put_at takes it."""
    return _thread.id


def put_fast_path(mark: Mark) -> bool:
    """Stores a phase's mark on the main thread, if nothing needs to hear of it at once.

    A step's work leaves the caches cold, so what this costs goes by how much code and data it touches.
    """
    now = monotonic_ns()
    if now > _fast_until or get_ident() != _fast_thread or not mark.number:
        return False
    timed = observe(mark, now) if observe else 0
    if read_memory and now > next_read_at:
        read_memory(mark, now)
    sequence = next_sequence(now)
    slot = sequence & _LAST_SLOT
    _times[slot] = _anchor[0] = now
    _texts[slot] = mark.number | timed
    _sequences[slot] = sequence
    uncounted.append(mark)
    if not slot & 63 and not timed:
        _time_since(now)
    return True


def put(mark: Mark) -> None:
    now = monotonic_ns()
    if mark.phase and holds_phases():
        _held[get_ident()].add(mark.phase)
    else:
        timed = observe(mark, now) if observe and mark.is_bracket else 0
        if read_memory and mark.phase and now > next_read_at:
            read_memory(mark, now)
        put_at(mark, now, _thread.id, timed)


def put_at(mark: Mark, now: int, thread: int, timed: int = 0) -> None:
    """A full ring loses its oldest marks, which the recorder counts by the gap in their sequence."""
    if mark.phase:
        _anchor[0] = now
    if not _is_read or not mark.number:
        _put_in_pipe(f"timed {mark.text}" if timed else mark.text, now, thread)
        return
    sequence = next_sequence(now)
    slot = sequence & _LAST_SLOT
    _times[slot] = now
    _texts[slot] = mark.number | timed | thread
    _sequences[slot] = sequence
    if not slot & 63 and not timed:
        _time_since(now)


def put_reading(reading: Mark, at: int, value: int, now: int = 0) -> None:
    """Sends a figure of the step that has a time in it. reading is "reading" and a column of trace.Readings.

    One that is about a mark still to be stored gives that mark's time as now, and so arrives before its step ends.
    """
    now = now or monotonic_ns()
    if not _is_read or not reading.number:
        _put_in_pipe(f"{reading.text} {at} {value}", now, _thread.id)
        return
    sequence = next_sequence(now)
    slot = sequence & _LAST_SLOT
    _times[slot], _texts[slot], _abouts[slot], _values[slot] = now, reading.number, at, value
    _sequences[slot] = sequence


def _time_since(start: int) -> None:
    if start == last_read_at:
        return
    took = monotonic_ns() - start
    header[_COST_NS] += min(took, _LONGEST_SAMPLE_NS)
    header[_COST_SAMPLES] += 1


def _put_in_pipe(text: str, now: int, thread: int) -> None:
    global _is_read
    try:
        introduce(now)
        pipe.send(text, now, thread >> 32)
    except RecursionError:
        return
    _is_read = bool(header[ACCEPTED]) and not _unsent


def introduce(now: int = 0) -> None:
    """Tells the recorder what it must know of a process before its marks. A full pipe only delays that."""
    global _unsent
    if _unsent is None:
        _unsent = [f"anchor {_anchor_memory.buffer_info()[0]}", *(["hooked"] if marks_torch else [])]
        _unsent += _make_ring()
    for line in list(_unsent):
        if pipe.send(line, now):
            _unsent = [other for other in _unsent if other != line]


def introduce_early(module: object) -> None:
    introduce()


def say_torch_is_marked() -> None:
    global marks_torch, _unsent, _is_read, _fast_until
    introduce()
    # Only a mark that goes by the pipe tries again.
    _is_read, _fast_until = False, 0
    marks_torch, _unsent = True, [*(_unsent or []), "hooked"]
    introduce()


def _make_ring() -> list[str]:
    """Python's own mmap would keep a low descriptor, and close at exit whatever then had its number."""
    global header, _memory, _times, _texts, _sequences, _abouts, _values
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        low = libc.memfd_create(b"gpuprof-marks", _MFD_CLOEXEC_AND_SEALABLE)
    except (ImportError, AttributeError, OSError):
        return []  # With no ctypes, or a glibc before 2.27, marks stay on the pipe.
    if low < 0:
        return []
    try:
        os.ftruncate(low, _BYTES)
        fcntl.fcntl(low, _F_ADD_SEALS, _SEAL_SIZE)
        descriptor = pipe.dup_to_high_number(low)
    except OSError as error:
        if error.errno is None:
            raise  # It is the job's own.
        return []
    finally:
        os.close(low)
    libc.mmap.restype, long = ctypes.c_ssize_t, ctypes.c_long
    address = libc.mmap(None, long(_BYTES), _READ_WRITE, _MAP_SHARED, descriptor, long(0))
    if address == -1:
        return []
    _memory = memory = memoryview((ctypes.c_char * _BYTES).from_address(address)).cast("B")
    header = memory[:_HEADER_BYTES].cast("q")
    words = memory[_SLOTS_AT:].cast("q")
    _times, _texts, _sequences, _abouts, _values = (words[word::5] for word in range(5))
    for mark in _marks:
        mark.write_text(memory)
    share_ring(address + 8 * ACCEPTED, address + _SLOTS_AT)
    return [f"ring {descriptor}"]
