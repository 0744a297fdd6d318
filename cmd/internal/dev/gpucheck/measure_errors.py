"""Measures which calls fail, and with which status: on events, during a graph's capture, and after a fault."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import partial

import torch
from libcuda import (
    DISABLE_TIMING,
    allocate,
    driver,
    elapsed_time,
    made,
    must,
    new_memory,
    new_stream,
    recorded_event,
)
from measure_waits import stall
from plan import CALLERS, DEVICE_ASSERT, MODES, REFUSED, Measurements

Call = Callable[[], int]

WAIT_EXTERNAL = 1


def events() -> Measurements:
    unrecorded, done, untimed = (
        made("cuEventCreate", 0),
        recorded_event(),
        recorded_event(flags=DISABLE_TIMING),
    )
    torch.cuda.synchronize()
    yield "query of an event never recorded, status", driver.cuEventQuery(unrecorded)
    yield "elapsed time of an event never recorded, status", elapsed_time(done, unrecorded)
    yield "elapsed time of an event without timing, status", elapsed_time(done, untimed)
    statuses = []
    for ms in (20, 80, 320):  # A busy host can miss a short stall.
        stall(ms)
        statuses.append(elapsed_time(done, recorded_event()))
        if statuses[-1]:
            break
    yield "elapsed time of an unfinished event, status", statuses[-1]


def in_mode(mode: str, call: Call) -> int:
    """Makes a call with this thread's own capture mode changed."""
    exchanged = c_int(MODES.index(mode))
    must(driver.cuThreadExchangeStreamCaptureMode(byref(exchanged)))
    status = call()
    must(driver.cuThreadExchangeStreamCaptureMode(byref(exchanged)))
    return status


def on_another_thread(call: Call) -> int:
    with ThreadPoolExecutor(
        1, initializer=driver.cuCtxSetCurrent, initargs=(made("cuCtxGetCurrent"),)
    ) as pool:
        return pool.submit(call).result()


def during_capture(mode: str, call: Callable[[c_void_p], int]) -> list[int]:
    """Gives the status of a call, which gets the capturing stream, and that of ending the capture."""
    stream = new_stream()
    must(driver.cuStreamBeginCapture_v2(stream, MODES.index(mode)))
    return [call(stream), driver.cuStreamEndCapture(stream, byref(c_void_p()))]


def calls_beside_a_capture() -> dict[str, Call]:
    """None of these touches the capturing stream."""
    stream = new_stream()
    event = recorded_event(stream)
    torch.cuda.synchronize()
    return {
        "event-query": partial(driver.cuEventQuery, event),
        "event-sync": partial(driver.cuEventSynchronize, event),
        "stream-query": partial(driver.cuStreamQuery, stream),
        "stream-sync": partial(driver.cuStreamSynchronize, stream),
        "allocate": allocate,
        "pin": partial(driver.cuMemHostAlloc, byref(c_void_p()), c_size_t(4096), 0),
        "free": partial(driver.cuMemFree_v2, new_memory()),
        "card-sync": driver.cuCtxSynchronize,
        "elapsed-time": partial(elapsed_time, event, event),
        "record": partial(driver.cuEventRecord, event, stream),
    }


def forbidden(mode: str, is_capturing: bool, own_mode: str) -> str:
    """Names the calls that fail or spoil the capture, with their statuses if those are not the usual."""
    names = []
    for name, call in calls_beside_a_capture().items():
        moded = partial(in_mode, own_mode, call)
        placed = moded if is_capturing else partial(on_another_thread, moded)
        statuses = during_capture(mode, lambda _: placed())  # noqa: B023 (it is called at once)
        if any(statuses):
            names.append(name if statuses == REFUSED else f"{name}{statuses}")
    return " ".join(names)


def captures() -> Measurements:
    for mode in MODES:
        for caller, (is_capturing, own_mode) in CALLERS.items():
            yield f"a {mode} capture forbids {caller}", forbidden(mode, is_capturing, own_mode)


def captured() -> Measurements:
    """The captures are relaxed, so whatever fails here fails in every mode."""
    for what, call in (("query", driver.cuStreamQuery), ("synchronize", driver.cuStreamSynchronize)):
        yield f"{what} of a capturing stream, statuses", during_capture("relaxed", call)
    event = made("cuEventCreate", 0)
    record = partial(driver.cuEventRecord, event)
    for what, ask in (
        ("query", partial(driver.cuEventQuery, event)),
        ("synchronize", partial(driver.cuEventSynchronize, event)),
        ("elapsed time", partial(elapsed_time, event, event)),
    ):
        statuses = during_capture("relaxed", lambda stream: record(stream) or ask())  # noqa: B023 (as above)
        yield f"{what} of a captured event, statuses", statuses
        must(max(during_capture("relaxed", record)))
        yield f"{what} of a captured event afterwards, status", ask()


def crossings() -> Measurements:
    """A capture may not depend on work outside it, and ends where it began."""
    earlier, other, graph = recorded_event(), new_stream(), byref(c_void_p())

    def wait_for(event: c_void_p, flags: int = 0) -> list[int]:
        return during_capture("relaxed", lambda stream: driver.cuStreamWaitEvent(stream, event, flags))

    def end_on_a_joined_stream(stream: c_void_p) -> int:
        must(driver.cuStreamWaitEvent(other, recorded_event(stream), 0))
        return int(driver.cuStreamEndCapture(other, graph))

    def end_on_another_thread(stream: c_void_p) -> int:
        return on_another_thread(partial(driver.cuStreamEndCapture, stream, graph))

    yield "a capture's wait for an earlier event, statuses", wait_for(earlier)
    yield "a capture's external wait, statuses", wait_for(earlier, WAIT_EXTERNAL)
    must(driver.cuStreamBeginCapture_v2(other, MODES.index("relaxed")))
    yield "a capture's wait for another capture, statuses", wait_for(recorded_event(other))
    driver.cuStreamEndCapture(other, graph)
    yield "ending a capture on a joined stream, status", during_capture("global", end_on_a_joined_stream)[0]
    for mode in ("global", "relaxed"):
        yield (
            f"ending a {mode} capture on another thread, status",
            during_capture(mode, end_on_another_thread)[0],
        )


def fault() -> Measurements:
    """Must come last, since it leaves the process unable to use the card."""
    event, zero = recorded_event(), torch.zeros(1, device="cuda")
    is_simulated = torch.cuda.get_device_name().startswith("Simulated")
    with suppress(RuntimeError):  # The kernel can fail before PyTorch has checked its launch.
        if is_simulated:
            torch.cuda._sleep(-DEVICE_ASSERT)  # Its kernels compute nothing, so no assertion can fail.
        else:
            torch._assert_async(zero)
    calls: list[Call] = [driver.cuCtxSynchronize, driver.cuCtxSynchronize, allocate]
    calls += [partial(driver.cuEventQuery, event), partial(driver.cuEventRecord, event, None)]
    yield "calls after a failed kernel, statuses", [call() for call in calls]
