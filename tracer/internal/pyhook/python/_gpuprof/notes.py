"""Tells the recorder of something rare, as a JSON object that may have a stack.

This can run inside a compiled function, so it calls no Python but the hook's, which Dynamo would try to compile.
"""

from __future__ import annotations

import sys
from json.encoder import encode_basestring_ascii
from types import FrameType

from . import ROOT, pipe

# Each frame is a function, a file and a line, from the outermost. A real one would keep the job's tensors alive.
Stack = list[tuple[str, str, int]]

# A longer line could be mixed with another process's, in the pipe.
_MAX_STACK_BYTES = 3200


def stack_of(frame: FrameType | None) -> Stack:
    stack = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(ROOT):
            stack.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    return stack[::-1]


def own_stack() -> Stack:
    return stack_of(sys._getframe())


def _encode(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join(f'"{key}":{_encode(each)}' for key, each in value.items()) + "}"
    if isinstance(value, list):
        return _encode_stack(value)
    return "null" if value is None else str(value).lower()


def _encode_stack(stack: Stack) -> str:
    """Keeps the innermost call in each installed package and two in each other file, which will have the user's line."""
    kept: list[str] = []
    places: list[str] = []
    room = _MAX_STACK_BYTES
    for function, file, line in reversed(stack):
        package = file.partition("-packages/")[2].partition("/")[0]
        if places.count(package or file) < (1 if package else 2):
            frame = _encode({"function": function[:100], "file": file[-400:], "line": line})
            if (room := room - len(frame) - 1) < 0:
                break
            kept.append(frame)
            places.append(package or file)
    return "[" + ",".join(reversed(kept)) + "]"


def send(verb: str, note: dict[str, object]) -> bool:
    return pipe.send(f"{verb} {_encode(note)}")


def card(index: int) -> dict[str, object]:
    """Names a card. PyTorch has had its properties since it initialised CUDA."""
    uuid = getattr(sys.modules["torch.cuda"]._get_device_properties(index), "uuid", None)
    return {"card": index, "uuid": uuid and f"GPU-{uuid}"}
