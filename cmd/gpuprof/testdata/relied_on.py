"""What jobs do with their functions, which must work as well once those are marked."""

import _thread
import ctypes
import functools
import inspect
import pickle
import signal
import subprocess
import sys
import threading

import cloudpickle
import torch
import torch.nn.functional as F


def shipped():
    return 7


@functools.cache
def cached():
    return 8


def scripted(x: torch.Tensor) -> torch.Tensor:
    return F.relu(x)


class Binding:
    """Binds as wrapt's decorators do, by making another object."""

    def __init__(self, function, instance=None):
        self.__wrapped__, self.instance = function, instance

    def __get__(self, instance, owner):
        return Binding(self.__wrapped__, instance)

    def __call__(self):
        return self.instance


class Owner:
    @Binding
    def bound(self):
        pass


def timed():
    pass


async def handle():
    pass


def time_out(*_):
    raise TimeoutError


def time_out_once(number, frame):
    signal.signal(number, signal.SIG_DFL)
    raise TimeoutError("once")


def time_out_in_send(frame, event, _):
    if frame.f_code.co_name == "send":
        signal.raise_signal(signal.SIGALRM)


def as_the_first_call_is_reported():
    signal.signal(signal.SIGALRM, time_out)
    sys.setprofile(time_out_in_send)


def by_signal(handler):
    return lambda: (signal.signal(signal.SIGALRM, handler), signal.setitimer(signal.ITIMER_REAL, 0.0005))


def by_thread():
    main, error = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(TimeoutError)
    _thread.start_new_thread(ctypes.pythonapi.PyThreadState_SetAsyncExc, (main, error))


model = torch.nn.Sequential(torch.nn.ReLU())
assert shipped() == 7 and cached() == 8 and scripted(torch.ones(1)) == 1
elsewhere = [
    sys.argv[1],
    sys.executable,
    "-c",
    "import pickle, sys; assert pickle.load(sys.stdin.buffer)() == 7",
]
subprocess.run(elsewhere, input=cloudpickle.dumps(shipped), check=True)
assert pickle.loads(pickle.dumps(cached)) is cached and cached.cache_info().misses == 1
assert torch.jit.script(scripted)(-torch.ones(1)) == 0
assert Owner.bound() is None and isinstance(Owner().bound(), Owner)
assert torch.compile(lambda x: x * cached(), backend="eager")(torch.ones(1)) == 8
assert inspect.iscoroutinefunction(handle) and len(model) == 1

sys.setswitchinterval(0.0005)
at_any_time = [by_signal(time_out), by_signal(time_out_once), by_thread] * 30
for interrupt in [as_the_first_call_is_reported, *at_any_time]:
    try:
        interrupt()
        for _ in range(2_000_000):
            timed()
        sys.exit("a timeout was swallowed")
    except TimeoutError:
        pass
