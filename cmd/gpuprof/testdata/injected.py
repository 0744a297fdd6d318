"""Makes each line of the hook that a job reaches fail in turn. The job must never notice.

It prints how many lines it tried.
"""

import atexit
import io
import os
import re
import sys
import tempfile
import traceback
import warnings
import weakref
from contextlib import redirect_stderr, redirect_stdout

# These lines of a wrapper only pass the job's call on, or choose whether to. They have nothing that could fail.
PASSES_ON = re.compile(
    r"""try:|pass|break|while\ True:|raise|except\ .*|return\ (result|entered|left|begun|None|stop\.value)
    |.*\b(function|enter|leave|resume|exec_module)\(.*|.*\bis_tracing\(\):|attempt\(self\..*|if\ not\ finalizing.*
    |attempt\(_mark_main.*|.*"_real"\),\ name\)|BaseException\.with_traceback.*|.*yield.*|items\.close\(\)
    |(token|result|is_slow|ended|begun.*|send_in,\ throw_in|resume,\ given)\ =\ [\w.,\ "\[\]]+""",
    re.VERBOSE,
)
CAPTURING = ("captures.py", "cupti.py", "memory.py", "native.py", "profiler.py", "quiet.py", "ranges.py")
# PyTorch says these when its profiler is left half started or half stopped, as by a failure in the lines that do that.
LEFT_HALFWAY = re.compile(r".*(Cancelling current trace request|no active profiling session found).*\n")
SOURCES = next(finder._sources for finder in sys.meta_path if hasattr(finder, "_sources"))


class Injected(Exception):
    pass


def batches():
    yield from range(3)


def with_torch():
    import torch
    import torch._dynamo

    torch.optim.SGD([torch.ones(1)], lr=1).step()
    with torch.profiler.profile():
        pass
    __import__("_gpuprof.profiler")
    # Taking PyTorch's operators apart at exit would be half of each child's time.
    for finalizer in weakref.finalize._registry:
        finalizer.atexit = False

    def job():
        import awaited

        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.utils.data.DataLoader(torch.ones(10, 2), batch_size=2):
            optimizer.zero_grad()
            with torch.profiler.record_function("mine"):
                loss = model(awaited.double(batch)).sum() + sum(batches())
            loss.backward()
            optimizer.step()
        with torch.autograd.profiler.profile():
            torch.save(model.weight, io.BytesIO())
        if os.fork() == 0:
            os._exit(0)
        os.wait()
        atexit._run_exitfuncs()
        return model.weight.tolist()

    return job


def with_jax():
    import jax
    import tensorboardX

    writer = tensorboardX.SummaryWriter("logs")

    def job():
        step, w = jax.jit(jax.grad(lambda w: w * w)), 1.0
        for n in range(3):
            w = jax.block_until_ready(step(w))
            writer.add_scalar("w", w.item(), n)
        return float(w)

    job()
    return job


def is_hooks(frame):
    return frame is not None and "/_gpuprof/" in frame.f_code.co_filename


def text_of(file, line):
    module = "_gpuprof." + os.path.basename(file).removesuffix(".py")
    return SOURCES[module.removesuffix(".__init__")].splitlines()[line - 1].partition("  #")[0].strip()


def failing_at(job, target):
    """Gives what the job printed. With no target, that has the lines that it reached."""

    def trace(frame, event, _):
        if not is_hooks(frame):
            return None
        place = frame.f_code.co_filename, frame.f_lineno
        if event != "line" or target not in (None, place):
            return trace
        # The job called this frame, or a wrapper of the hook's did on its behalf.
        is_entry = frame.f_code.co_name in ("wrapper", "marked", "attempt") or not is_hooks(frame.f_back)
        if is_entry and PASSES_ON.fullmatch(text_of(*place)):
            return trace
        if target:
            print("injected", flush=True)
            raise Injected("on purpose")
        reached.add(place)
        return trace

    def run():
        if target and os.path.basename(target[0]) not in CAPTURING and "torch" in sys.modules:
            sys.modules["_gpuprof.captures"]._done.add(0)  # A capture takes most of a child's time.
        try:
            sys.settrace(trace)
            result = job()
            sys.settrace(None)
            print(repr(result) if target else repr((result, sorted(reached))))
        except Exception:  # noqa: BLE001
            traceback.print_exc()

    reached = set()
    with tempfile.TemporaryFile("w+") as said, redirect_stdout(said), redirect_stderr(said):
        if "jax" in sys.modules:
            # JAX cannot fork once it has computed, and would take long to start in each child.
            sys.modules["_gpuprof.jaxloop"]._loop.reset()
            run()
        elif os.fork() == 0:
            os.dup2(said.fileno(), 2)
            run()
            said.flush()
            os._exit(0)
        else:
            os.wait()
        said.seek(0)
        return re.sub(r"(USDT|STAGE):.*\n", "", said.read())  # Those are the job's own profiler's.


with open("awaited.py", "w") as module:
    module.write("def double(x): return 2 * x")
sys.path.insert(0, ".")
warnings.filterwarnings("ignore", ".*use of fork")
job = globals()["with_" + sys.argv[1]]()
result, places = eval(failing_at(job, None))
tried = 0
for place in places:
    said = failing_at(job, place)
    if place[0].endswith(("/captures.py", "/profiler.py")):
        said = LEFT_HALFWAY.sub("", said)
    tried += "injected\n" in said
    if said.replace("injected\n", "") != f"{result!r}\n":
        print(f"{place} {text_of(*place)}\n{said}", file=sys.stderr)
        tried = -len(places)
print(tried)
