"""Stores marks in memory that the recorder shares, with no system call and no formatting.

A mark is a line of the pipe's protocol that has been given a number. The ring is offered to the
recorder through the pipe, and marks go that way too until it has been accepted, or if it never is.
marks/ring_linux.go has the layout.
"""

from __future__ import annotations

import fcntl
import os
from _thread import _local, get_native_id
from array import array
from itertools import count
from struct import Struct
from time import monotonic_ns

from . import pipe
from .dynamo import hide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The words of the header. The recorder writes the first two.
ACCEPTED, RANGES_PER_SECOND, _COST_NS, _COST_SAMPLES, RANGES_SKIPPED = 0, 1, 8, 9, 10
_HEADER_BYTES = 128
_TEXTS, _TEXT_BYTES = 4096, 80
_SLOTS, _SLOT_BYTES = 32768, 24
_SLOTS_AT = _HEADER_BYTES + _TEXTS * _TEXT_BYTES
_BYTES = _SLOTS_AT + _SLOTS * _SLOT_BYTES
# A prime, so that each of a step's marks gets its turn.
_TIME_EVERY = 61
_LONGEST_SAMPLE_NS = 20_000

# Python may have been built without these.
_MFD_CLOEXEC_AND_SEALABLE, _F_ADD_SEALS, _SEAL_SIZE = 3, 1033, 6
_READ_WRITE, _MAP_SHARED = 3, 1

_store = Struct("QIIQ").pack_into
_store_text = Struct(f"{_TEXT_BYTES}s").pack_into


class Mark:
    """One that changes the phase anchors the CUDA calls that follow it."""

    __slots__ = ("anchors", "number", "text")

    def __init__(self, text: str, anchors: bool) -> None:
        self.text, self.anchors = text, anchors
        self.number = next(_numbers)
        if self.number >= _TEXTS:
            self.number = 0
            return
        _marks.append(self)
        if _memory is not None:
            self.write_text(_memory)

    def write_text(self, memory: memoryview) -> None:
        _store_text(memory, _HEADER_BYTES + self.number * _TEXT_BYTES, self.text.encode("utf-8", "replace"))


class _Thread(_local):
    def __init__(self) -> None:
        self.id = get_native_id()


_numbers = count(1)
_marks: list[Mark] = []
# The probes read the latest anchor's time here. A forked child has its own copy, at the same address.
_anchor = array("q", [0])
# This is true of a process whose PyTorch is marked, and of its forked children.
marks_torch = False

header: Any
_memory: memoryview | None
# This is _memory, once the recorder reads it.
_ring: memoryview | None
_unsent: list[str] | None


def _start_afresh() -> None:
    global header, _memory, _ring, _unsent, _sequence, _thread
    header, _memory, _ring, _unsent = [0] * (_HEADER_BYTES // 8), None, None, None
    _sequence, _thread = count(1), _Thread()


_sequence, _thread = count(1), _Thread()
_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)


def put(mark: Mark) -> None:
    """A full ring loses its oldest marks, which the recorder counts by the gap in their sequence."""
    now = monotonic_ns()
    if mark.anchors:
        _anchor[0] = now
    if _ring is None or not mark.number:
        _put_in_pipe(mark, now)
        return
    # next is atomic, so no two threads get one slot.
    sequence = next(_sequence)
    _store(_ring, _SLOTS_AT + sequence % _SLOTS * _SLOT_BYTES, now, _thread.id, mark.number, sequence)
    if not sequence % _TIME_EVERY:
        header[_COST_NS] += min(monotonic_ns() - now, _LONGEST_SAMPLE_NS)
        header[_COST_SAMPLES] += 1


def _put_in_pipe(mark: Mark, now: int) -> None:
    global _ring
    try:
        introduce(now)
        pipe.send(mark.text, now)
    except RecursionError:
        return
    if header[ACCEPTED]:
        _ring = _memory


def introduce(now: int = 0) -> None:
    """Tells the recorder what it must know of a process before its marks. A full pipe only delays that."""
    global _unsent
    if _unsent is None:
        _unsent = [f"anchor {_anchor.buffer_info()[0]}", *(["hooked"] if marks_torch else [])]
        _unsent += _make_ring()
    for line in list(_unsent):
        if pipe.send(line, now):
            _unsent = [other for other in _unsent if other != line]


def say_torch_is_marked() -> None:
    global marks_torch, _unsent
    introduce()
    marks_torch, _unsent = True, [*(_unsent or []), "hooked"]
    introduce()


def _make_ring() -> list[str]:
    """Python's own mmap would keep a low descriptor, and close at exit whatever then had its number."""
    global header, _memory
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        low = libc.memfd_create(b"gpuprof-marks", _MFD_CLOEXEC_AND_SEALABLE)
    except (ImportError, AttributeError):
        return []
    if low < 0:
        return []
    try:
        os.ftruncate(low, _BYTES)
        fcntl.fcntl(low, _F_ADD_SEALS, _SEAL_SIZE)
        descriptor = pipe.out_of_the_way(low)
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
    for mark in list(_marks):
        mark.write_text(memory)
    return [f"ring {descriptor}"]


hide(Mark, _Thread, put, _put_in_pipe, introduce, _make_ring, _start_afresh)
