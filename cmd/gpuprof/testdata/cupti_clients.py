"""cupti_clients.py SCENARIO [LIBRARY]: a loop on the simulated card, in which something else wants CUPTI."""

import ctypes
import os
import subprocess
import sys
import types

import torch

scenario = sys.argv[1]
cupti, *_ = [ctypes.CDLL(path) for path in ["libcupti.so.12", *sys.argv[2:]]]
weight = torch.ones(4, device="cuda", requires_grad=True)


def subscribe():
    print("subscribed", cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None) == 0)


def profile():
    with torch.profiler.profile(acc_events=True) as own:
        torch.cuda._sleep(1000)
    print("kernels", sum(event.name == "spin_kernel" for event in own.events()))


if scenario == "old_cuda":
    torch.version.cuda = "12.4"
if scenario in ("jax_during", "old_cuda"):
    jax = sys.modules["jaxlib._profiler"] = types.SimpleNamespace(ProfilerSession=subscribe)
if scenario == "subscribed_first":
    subscribe()
if scenario.startswith("imported"):
    with open("nvrx_cupti_module.py", "w"):
        sys.path.append(os.getcwd())

optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(12):
    if (scenario, step) in (("imported_first", 0), ("imported_during", 7)):
        import nvrx_cupti_module  # noqa: F401

        subscribe()
    if (scenario, step) in (("jax_during", 7), ("old_cuda", 10)):
        jax.ProfilerSession()
        assert jax.ProfilerSession is subscribe
    if (scenario, step) == ("subscribed_after", 8):
        subscribe()
    if scenario == "profiles_after" and step in (8, 9):
        profile()
    if scenario == "unrecorded":
        for kind in range(64):
            cupti.cuptiActivityDisable(kind)
    weight.sum().backward()
    torch.cuda._sleep(20 * 1_980_000)
    torch.cuda.synchronize()
    optimizer.step()
print("teardowns", cupti.simcardCuptiDetachments(), subprocess.getoutput("echo ${TEARDOWN_CUPTI-unset}"))
