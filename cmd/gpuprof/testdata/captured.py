"""captured.py SCENARIO STEPS: loops in which step N calls erfinv N % 100 times, so that a capture shows which it had."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings

import torch
from torch.profiler import profile, record_function
from torch.utils.data import DataLoader

scenario, steps = sys.argv[1], int(sys.argv[2])
warnings.simplefilter({"plain": "error", "own_after": "default"}.get(scenario, "ignore"))
torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32))
optimizers = [
    torch.optim.SGD(model.parameters(), lr=0.01) for _ in range(2 if scenario == "two_optimizers" else 1)
]
graphs = []
if scenario == "ranks":
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
if scenario == "compiled":
    model = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
loader = DataLoader(torch.rand(7, 8, 32), batch_size=None, num_workers=1 if scenario == "workers" else 0)


def endless():
    while True:
        yield from loader


has_loader = scenario not in ("no_loader", "only_backward")
batches = endless() if has_loader else iter(lambda: torch.ones(8, 32), None)
if scenario == "only_backward":
    optimizers.clear()


has_been_captured = False


def pause():
    """Steps that get quicker after a capture are not blamed on it, however the machine's load changes."""
    global has_been_captured
    has_been_captured |= torch.autograd._profiler_enabled()
    if scenario != "slows":
        time.sleep(0 if scenario == "only_backward" else 0.02)
    elif os.path.exists("slower"):
        time.sleep(0.25)
    else:
        time.sleep(0.015 if has_been_captured else 0.1)


def train(step):
    for optimizer in optimizers:
        optimizer.zero_grad()
    for _ in range(3 if scenario == "accumulates" else 1):
        loss = model(next(batches)).square().mean()
        loss.backward()
    for _ in range(step % 100):
        torch.erfinv(loss.detach())
    pause()
    for optimizer in optimizers:
        if scenario != "hand_written":
            optimizer.step()
    return loss


def is_told_to_stop():
    told = torch.tensor(float(os.path.exists("stop")))
    if scenario == "ranks":
        torch.distributed.all_reduce(told)
    return bool(told)


class Stop(Exception):
    pass


def stop(*_):
    raise Stop


if scenario == "signal":
    signal.signal(signal.SIGUSR1, stop)
    real_export = profile.export_chrome_trace
    profile.export_chrome_trace = lambda *args: (signal.raise_signal(signal.SIGUSR1), real_export(*args))
if scenario == "signal_in_stop":
    signal.signal(signal.SIGUSR1, stop)
    profile.stop_trace = lambda _: signal.raise_signal(signal.SIGUSR1)
if scenario == "hand_written":
    # As on a busy machine, the capture starts well before the mark that ends the step before it.
    from _gpuprof.profiler import Profiler

    real_mark_step = Profiler.mark_step
    Profiler.mark_step = lambda self: (real_mark_step(self), time.sleep(0.02))
if scenario == "broken":
    profile.export_chrome_trace = lambda *_: 1 / 0
if scenario == "chatty":
    real_stop = profile.stop_trace
    profile.stop_trace = lambda self: (os.write(2, b"the job's own line\n"), real_stop(self))
if scenario == "killed":
    profile.stop_trace = lambda _: (os.write(2, b"last words\n"), os.kill(os.getpid(), signal.SIGKILL))
children, stderr = [], os.fstat(2)


def starting_a_child(method):
    """As another thread might while the profiler works. The child writes once the loop is over."""

    def run(*args):
        assert os.path.samestat(os.fstat(2), stderr)
        children.append(subprocess.Popen("read _; echo a child >&2", shell=True, stdin=subprocess.PIPE))
        return method(*args)

    return run


if scenario == "children":
    for name in ("prepare_trace", "start_trace", "stop_trace", "export_chrome_trace"):
        setattr(profile, name, starting_a_child(getattr(profile, name)))
if scenario == "warns_in_c":
    real_prepare, Config = (
        torch.autograd.profiler.profile._prepare_trace,
        torch._C._profiler._ExperimentalConfig,
    )

    def prepare(self):
        """The profiler's C++ warns of an event that it does not know."""
        usual, self.experimental_config = self.experimental_config, Config(performance_events=["odd"])
        real_prepare(self)
        self.experimental_config = usual

    torch.autograd.profiler.profile._prepare_trace = prepare

own_steps = {"own_before": [3], "own_during": [12], "own_after": [16], "own_around": [7]}.get(scenario, [])
own_length = 9 if scenario == "own_around" else 2
step, own = 0, None
try:
    # This range outlasts ours, and ends inside the job's profiler.
    with contextlib.ExitStack() as ranges:
        while step < steps and not is_told_to_stop():
            if step == 11:
                ranges.enter_context(record_function("long"))
            if step in own_steps:
                own = profile()
                own.start()
                ranges.close()
            loss = train(step)
            step += 1
            if own and step == own_steps[0] + own_length:
                own.stop()
                print("own", sum(event.name == "aten::erfinv" for event in own.events()))
except Stop:
    print("stopped by its handler, profiling", torch.autograd._profiler_enabled())
for child in children:
    child.communicate()
print("graphs", len(graphs), "loss", loss.item())
if scenario == "ranks":
    # One of Gloo's threads may still hold the last tensor, and PyTorch aborts if it frees that as Python ends.
    sys.stdout.flush()
    os._exit(0)
