"""Keeps a capture out of the way of CUPTI's other clients, since CUPTI serves only one at a time."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic, sleep
from typing import Any

from . import after_import, attempt, native

torch: Any = sys.modules["torch"]

_VARIABLES = {
    "CUDA_INJECTION64_PATH": "Nsight",
    "NVTX_INJECTION64_PATH": "Nsight",
    "KINETO_USE_DAEMON": "dynolog",
}
# A job imports these only in order to use CUPTI.
_MODULES = {
    "nvrx_cupti_module": "nvidia-resiliency-ext's straggler detector",
    "cupti": "cupti-python",
    "triton.profiler": "Proton",
}
# These come with their frameworks, and use CUPTI only once their ProfilerSession is called.
_SESSIONS = {
    "jaxlib._profiler": "JAX's profiler",
    "jaxlib.xla_extension.profiler": "JAX's profiler",
    "tensorflow.python.profiler.internal._pywrap_profiler": "TensorFlow's profiler",
}
_ONE_CLIENT = "and CUPTI takes one client | capture a run without it"
_ERROR_MULTIPLE_SUBSCRIBERS = 39
_LIBRARY = b"libcupti.so"
TEARDOWN = "TEARDOWN_CUPTI"
_TEARDOWN_TIMEOUT_S = 2

# From its first session until it is torn down, Kineto may itself be the subscriber.
kineto_is_attached = False


def obstacle(uses_card: bool) -> str | None:
    """Says why a capture must leave CUPTI alone, if there is a reason."""
    for variable, injector in _VARIABLES.items():
        if os.environ.get(variable):
            return f"{variable} is set, as under {injector}, {_ONE_CLIENT}"
    if tool := _imported(_MODULES) or _linked_library():
        return f"the job has loaded {tool}, {_ONE_CLIENT}"
    if not uses_card or not torch.version.cuda:
        return None
    status = _try_subscribing()
    if status not in (0, _ERROR_MULTIPLE_SUBSCRIBERS):
        return (
            f"CUPTI, which traces the GPU, failed with error {status}"
            " | check that the driver supports PyTorch's CUDA version and allows profiling"
        )
    if status and not kineto_is_attached:
        return f"another tool is tracing the job, {_ONE_CLIENT}"
    if (tool := _imported(_SESSIONS)) and (status or not _can_tear_down()):
        return (
            f"CUPTI could not be handed back to {tool} | use CUDA 12.6 or later, and leave {TEARDOWN} unset"
        )
    return None


def _imported(tools: dict[str, str]) -> str | None:
    return next((tool for module, tool in tools.items() if sys.modules.get(module)), None)


def _try_subscribing() -> int:
    """Kineto would take CUPTI's buffers from their owner, or go on without the GPU, and say nothing."""
    pointer = ctypes.c_void_p
    subscribe = native.function("cuptiSubscribe", ctypes.c_int, pointer, pointer, pointer)
    if subscribe is None:
        return 0
    subscriber, ignore = pointer(), native.function("getpid", ctypes.c_int)
    status: int = subscribe(ctypes.byref(subscriber), ignore, None)
    if status == 0:
        native.function("cuptiUnsubscribe", ctypes.c_int, pointer)(subscriber)
    return status


def _linked_library() -> str | None:
    """Finds a client that only collects activities, which needs no subscription."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        mappings = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    for path in sorted({m[5] for m in mappings if m[5:] and "x" in m[1] and m[5].startswith("/")}):
        name = os.path.basename(path)
        if not name.startswith(("libtorch", "libkineto")) and _needs_cupti(path):
            return name
    return None


def _needs_cupti(path: str) -> bool:
    """Reads the DT_NEEDED entries of a 64-bit ELF file."""
    dynamic_section, needed = 6, 1
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        if elf[:5] != b"\x7fELF\x02":
            return False
        table, width, count = struct.unpack_from("=40xQ10xHH", elf)
        sections = [struct.unpack_from("=4xI16xQQI", elf, table + i * width) for i in range(count)]
        for kind, start, size, strings in sections:
            entries = struct.iter_unpack("=qQ", elf[start : start + size]) if kind == dynamic_section else ()
            for name in (sections[strings][1] + value for tag, value in entries if tag == needed):
                if elf[name : name + len(_LIBRARY)] == _LIBRARY:
                    return True
    return False


@functools.cache
def watch_imports(make_way: Callable[[str], None]) -> None:
    """Calls make_way with the name of each client that the job imports from now on."""
    for module, tool in (_MODULES | _SESSIONS).items():
        if module not in sys.modules:
            after_import(module, lambda _, tool=tool: make_way(tool))  # type: ignore[misc]


def watch_sessions(make_way: Callable[[str], None], undo: ExitStack) -> None:
    """Calls make_way before a framework that is already imported starts its profiler."""
    for name, tool in _SESSIONS.items():
        module: Any = sys.modules.get(name)
        if session := getattr(module, "ProfilerSession", None):
            undo.callback(setattr, module, "ProfilerSession", session)
            module.ProfilerSession = functools.partial(_start_session, make_way, tool, session)


def _start_session(
    make_way: Callable[[str], None], tool: str, session: Any, /, *args: Any, **kwargs: Any
) -> Any:
    attempt(make_way, tool)
    return session(*args, **kwargs)


def _can_tear_down() -> bool:
    """Before CUDA 12.6, doing so can crash CUDA graphs. A job that sets the variable has decided for itself."""
    if (asked := native.getenv(TEARDOWN)) is not None:
        return asked == b"1"
    version = torch.version.cuda
    return bool(version) and tuple(map(int, version.split(".")[:2])) >= (12, 6)


def stop_kineto(stop: Callable[[], None], is_cupti_wanted: bool) -> None:
    """Stops a session on a card. CUPTI slows training, and is closed to other clients, until it is torn down."""
    if not _can_tear_down():
        stop()
    elif native.getenv(TEARDOWN):
        with _teardown_awaited():
            stop()
    else:
        stop()
        # These are libkineto::CuptiActivityApi's. With them, the variable need not be set during the long stop.
        api = native.function("_ZN9libkineto16CuptiActivityApi9singletonEv", ctypes.c_void_p)
        tear_down = native.function(
            "_ZN9libkineto16CuptiActivityApi15teardownContextEv", None, ctypes.c_void_p
        )
        if api and tear_down and not is_cupti_wanted:
            with native.variable_set(TEARDOWN, "1"), _teardown_awaited():
                tear_down(api())


@contextmanager
def _teardown_awaited() -> Iterator[None]:
    """Kineto tears CUPTI down in a later call to CUDA, for which a new thread waits.

    That would be in the next client's session.
    And the thread then subscribes again, unless TEARDOWN_CUPTI is still set.
    """
    global kineto_is_attached
    before = _native_threads()
    yield
    waiting, deadline = _native_threads() - before, monotonic() + _TEARDOWN_TIMEOUT_S
    while waiting and monotonic() < deadline:
        torch.cuda.synchronize()
        sleep(0.001)
        waiting &= _native_threads()
    kineto_is_attached = bool(waiting)


def _native_threads() -> set[str]:
    return set(os.listdir("/proc/self/task")) - {str(thread.native_id) for thread in threading.enumerate()}
