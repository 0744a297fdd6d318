"""Reaches the parts of PyTorch's libraries that have no Python binding."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# In the order that the dynamic linker searches. A handle also finds what its library depends on.
_LIBRARIES = (ctypes.CDLL(None), ctypes.CDLL(sys.modules["torch"]._C.__file__))


def function(name: str, result: Any, *arguments: Any) -> Any:
    """Gives None if this build has no such function."""
    for library in _LIBRARIES:
        if hasattr(library, name):
            return ctypes.CFUNCTYPE(result, *arguments)((name, library))
    return None


def integer(name: str) -> ctypes.c_int | None:
    """Gives a global variable, or None if this build has none of that name."""
    for library in _LIBRARIES:
        if hasattr(library, name):
            return ctypes.c_int.in_dll(library, name)
    return None


def getenv(name: str) -> bytes | None:
    """Gives what C sees, which os.environ does not always show."""
    value: bytes | None = function("getenv", ctypes.c_char_p, ctypes.c_char_p)(name.encode())
    return value


@contextmanager
def variable_set(name: str, value: str) -> Iterator[None]:
    """Sets an environment variable for C alone. Children inherit it, so the block must be brief."""
    own = getenv(name)
    try:
        os.putenv(name, value)
        yield
    finally:
        if own is None:
            os.unsetenv(name)
        else:
            os.putenv(name, own)
