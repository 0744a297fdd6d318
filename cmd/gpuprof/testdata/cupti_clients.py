"""cupti_clients.py SCENARIO LIBRARY...: a loop that seems to be on a card, and shares the stand-in CUPTI."""

import contextlib
import ctypes
import os
import subprocess
import sys
import time
import types

import torch

scenario = sys.argv[1]
cupti, *_ = [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[2:]]
weight = torch.ones(4, requires_grad=True)
optimizer = torch.optim.SGD(
    [weight], lr=0.1
)  # This imports the compiler, which must see the real torch.cuda.

torch.version.cuda = "12.4" if scenario == "old_cuda" else "12.8"
torch.cuda.is_initialized, torch.cuda.is_current_stream_capturing = lambda: True, lambda: False
torch.cuda.current_device, torch._C._cuda_hasPrimaryContext = lambda: 0, lambda _: True
torch.cuda.device, torch.cuda.synchronize = contextlib.nullcontext, lambda *_: cupti.call_cuda()

# Kineto subscribes as it is prepared, and looks at TEARDOWN_CUPTI as it stops.
profile = torch.profiler.profile
real_prepare, real_stop = profile.prepare_trace, profile.stop_trace
profile.prepare_trace = lambda self: (cupti.cuptiSubscribe(), real_prepare(self))
profile.stop_trace = lambda self: (
    real_stop(self),
    cupti._ZN9libkineto16CuptiActivityApi15teardownContextEv(),
)


def subscribe():
    print("subscribed", cupti.cuptiSubscribe() == 0)


if scenario in ("jax_during", "old_cuda"):
    jax = sys.modules["jaxlib._profiler"] = types.SimpleNamespace(ProfilerSession=subscribe)
if scenario == "subscribed_first":
    subscribe()
if scenario.startswith("imported"):
    with open("nvrx_cupti_module.py", "w"):
        sys.path.append(os.getcwd())

for step in range(12):
    if (scenario, step) in (("imported_first", 0), ("imported_during", 7)):
        import nvrx_cupti_module  # noqa: F401

        subscribe()
    if (scenario, step) in (("jax_during", 7), ("old_cuda", 10)):
        jax.ProfilerSession()
        assert jax.ProfilerSession is subscribe
    if (scenario, step) == ("subscribed_after", 8):
        subscribe()
    weight.sum().backward()
    torch.cuda.synchronize()
    time.sleep(0.02)
    optimizer.step()
print(
    "teardowns",
    ctypes.c_int.in_dll(cupti, "teardowns").value,
    subprocess.getoutput("echo ${TEARDOWN_CUPTI-unset}"),
)
