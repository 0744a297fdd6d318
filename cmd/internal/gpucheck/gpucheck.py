"""Check gpuprof's figures on a real GPU. docs/hardware.md says what each check proves.

Exit status: 0 nothing failed, 1 something failed, 2 bad usage, 3 nothing could be checked.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from statistics import mean, median, stdev
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

# Only workers load PyTorch: a harness that held the card would count as another job on it.
if TYPE_CHECKING or sys.argv[1:2] == ["--work"]:
    import torch
    import torch.distributed as dist
    from torch import nn

Json = dict[str, Any]
Step = Callable[[], object]

WORKER = [sys.executable, os.path.abspath(__file__), "--work"]
DEVICE, WIDTH = "cuda", 1024
WARMUP, STEPS, GRAPH_KERNELS, SPIN_CYCLES = 3, 100, 10, 40_000_000
MIB, RANK, NOBODY = 1 << 20, 3, 65534
COPY_BYTES, REDUCE_BYTES, UPLOAD_BYTES = (MIB, 2 * MIB, 4 * MIB), 4 * MIB, 256 * MIB
SETTLE_S, WATCH_S, TURN_S, CHECK_LIMIT_S, TOTAL_LIMIT_S = 1.5, 6.0, 0.1, 150, 540
ROUNDS, STUDENT_T, TURNS, TARGET = 5, 2.776, 20, 1.01  # Student's t is for 95% and five rounds.

# nvidia-smi's field: the report's key, its units in one of nvidia-smi's, and a tolerance as (amount, share).
SENSORS = {
    "utilization.gpu": ("busy_pct", 1, (5, 0.0)),
    "power.draw": ("power_w", 1, (0, 0.1)),
    "enforced.power.limit": ("power_limit_w", 1, (1, 0.0)),
    "memory.used": ("memory_peak_bytes", MIB, (64 * MIB, 0.0)),
    "temperature.gpu": ("temperature_c", 1, (3, 0.0)),
    "clocks.sm": ("sm_clock_mhz", 1, (0, 0.1)),
}

# Workloads. Each returns a function that takes one step and waits for the card.


def synchronized(*actions: Step, times: int = 1) -> Step:
    def step() -> None:
        for action in actions * times:
            action()
        torch.cuda.synchronize()

    return step


def elementwise() -> Step:
    x = torch.randn(WIDTH, WIDTH, device=DEVICE)
    return synchronized(lambda: (x * 2 + 1).relu().softmax(1).sum())


def cublas() -> Step:
    x = torch.randn(WIDTH, WIDTH, device=DEVICE)
    y = x.bfloat16()
    # The product with a bias goes through cuBLASLt.
    return synchronized(lambda: (x @ x, y @ y, x @ x[0], nn.functional.linear(y, y, y[0])))


def cudnn() -> Step:
    if not torch.backends.cudnn.is_available():
        sys.exit("this PyTorch has no cuDNN")
    net = nn.Sequential(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.Conv2d(32, 32, 3)).to(DEVICE)
    images = torch.randn(8, 16, 32, 32, device=DEVICE)
    return synchronized(lambda: net(images).sum().backward())


def graph() -> Step:
    x, recording = torch.zeros(WIDTH, device=DEVICE).add_(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        for _ in range(GRAPH_KERNELS):
            x.add_(1)
    return synchronized(recording.replay, lambda: x)  # x must outlive the graph that writes to it.


def copy(size: int, source: str, target: str) -> Step:
    pinned = {"cpu": DEVICE == "cuda"}
    a, b = (torch.zeros(size // 4, device=d, pin_memory=pinned.get(d, False)) for d in (source, target))
    return lambda: b.copy_(a, non_blocking=True)


def nccl() -> Step:
    backend, store = "nccl" if DEVICE == "cuda" else "gloo", dist.HashStore()  # type: ignore[attr-defined]
    dist.init_process_group(backend, store=store, rank=0, world_size=1)
    x = torch.zeros(REDUCE_BYTES // 4, device=DEVICE)
    return synchronized(lambda: dist.all_reduce(x))


def matmul() -> Step:
    x = torch.randn(8 * WIDTH, 8 * WIDTH, device=DEVICE, dtype=torch.bfloat16)
    return synchronized(lambda: x @ x, times=20)


def training(model: nn.Module, *batch: int, wait: Callable[[torch.Tensor], object]) -> Step:
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), lr=1e-6)
    data = torch.utils.data.TensorDataset(torch.randn(8 * batch[0], *batch[1:], device=DEVICE))
    batches = chain.from_iterable(repeat(torch.utils.data.DataLoader(data, batch_size=batch[0])))

    def step() -> object:
        (inputs,) = next(batches)
        optimizer.zero_grad()
        with torch.autocast(DEVICE, dtype=torch.bfloat16):
            loss = model(inputs).float().square().mean()
        loss.backward()
        waited = wait(loss)
        optimizer.step()
        return waited

    return step


def timed_waits(loss: torch.Tensor) -> float:
    """Waits for a spin kernel in each of three ways, and returns the card's time in nanoseconds."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    total_ms = 0.0
    for wait in (loss.item, torch.cuda.synchronize, end.synchronize):
        start.record()
        torch.cuda._sleep(SPIN_CYCLES)
        end.record()
        wait()
        total_ms += start.elapsed_time(end)
    return total_ms * 1e6


def transformer() -> Step:
    layers = (nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True) for _ in range(8))
    return training(nn.Sequential(*layers), 32, WIDTH // 2, WIDTH, wait=torch.Tensor.item)


WORKLOADS: dict[str, Callable[[], Step]] = {
    **{build.__name__: build for build in (elementwise, cublas, cudnn, graph, nccl, matmul, transformer)},
    "copies": lambda: synchronized(*map(copy, COPY_BYTES, ("cpu", DEVICE, DEVICE), (DEVICE, "cpu", DEVICE))),
    "upload": lambda: synchronized(copy(UPLOAD_BYTES, "cpu", DEVICE)),
    "spin": lambda: synchronized(partial(torch.cuda._sleep, SPIN_CYCLES)),
    "launches": lambda: synchronized(partial(torch.zeros(8, device=DEVICE).add_, 1), times=2000),
    "waits": lambda: training(nn.Linear(64, 64), 8, 64, wait=timed_waits),
}


def take(step: Step, count: int) -> Json:
    """Takes count steps, or fewer if standard input ends."""
    seconds: list[float] = []
    returned = []
    while len(seconds) < count and not select.select([sys.stdin], [], [], 0)[0]:
        start = time.perf_counter()
        returned.append(step())
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "returned": returned, "pid": os.getpid()}


def trace(step: Step, path: str) -> Json:
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profiler:
        time.sleep(0.1)  # The profiler drops a kernel that the card's clock puts outside its window.
        answer = take(step, STEPS)
        time.sleep(0.1)
    profiler.export_chrome_trace(path)
    return answer


def say(answer: Json) -> None:
    print("\nanswer", json.dumps(answer), flush=True)


def serve(step: Step) -> None:
    """Warms up, then answers each line of standard input: a number of steps, or a path for a trace."""
    say(take(step, WARMUP))
    for request in map(json.loads, sys.stdin):
        say(take(step, request) if isinstance(request, int) else trace(step, request))


def work(name: str) -> None:
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} " + ("sees no GPU" if torch.version.cuda else "has no CUDA"))
    if name == "describe":
        card = torch.cuda.get_device_properties(0)
        uuid = f"GPU-{card.uuid}" if hasattr(card, "uuid") else None  # From PyTorch 2.5.
        return say({"uuid": uuid, "name": card.name, "major": card.major, "torch": torch.__version__})
    serve(WORKLOADS[name]())
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


# The harness.


class Result(NamedTuple):
    verdict: str
    what: str
    detail: str
    got: object = None
    want: object = None


class Skip(Exception):
    """This machine cannot settle the check."""


class Process:
    """A command with a folder for its evidence. It is killed, with its children, when its check ends."""

    def __init__(self, rig: Rig, name: str, argv: list[str], flags: list[str] | None = None, **options: Any):
        self.rig, self.dir = rig, rig.folder(name)
        if flags is not None:
            argv = [rig.gpuprof, "run", "-o", str(self.dir / "run"), *flags, "--", *argv]
        with open(self.dir / "log.txt", "w") as log:
            options.update(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, errors="replace")
            self.popen = subprocess.Popen(argv, text=True, start_new_session=True, **options)
        rig.cleanup.callback(self.kill)

    def kill(self) -> None:
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # A process that is stuck in the driver never ends.
                self.popen.wait(5)

    def fail(self) -> NoReturn:
        status = self.popen.wait()
        # gpuprof's report follows whatever the job said last.
        said = (self.dir / "log.txt").read_text(errors="replace").split("\ngpuprof: ")[0].strip().split("\n")
        cause = ([line for line in said if "Error: " in line] or said)[-1]
        raise ChildProcessError(f"{cause} (status {status}; see {self.dir / 'log.txt'})")

    def send(self, request: int | str) -> None:
        print(json.dumps(request), file=self.popen.stdin, flush=True)

    def answer(self) -> Json:
        for line in self.popen.stdout or ():
            if line.startswith("answer "):
                with open(self.dir / "answers.jsonl", "a") as answers:
                    answers.write(line.removeprefix("answer "))
                return dict(json.loads(line.removeprefix("answer ")))
        self.fail()

    def ask(self, request: int | str) -> Json:
        self.send(request)
        return self.answer()

    def stop(self) -> None:
        if self.popen.stdin:
            self.popen.stdin.close()

    def finish(self) -> None:
        self.stop()
        if self.popen.wait():
            self.fail()

    def report(self, run: Path | None = None) -> Json:
        self.finish()
        text = output(self.rig.gpuprof, "report", "--format", "json", str(run or self.dir / "run"))
        (self.dir / "report.json").write_text(text)
        return dict(json.loads(text))


def output(*argv: str) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, timeout=30, check=False)
    if done.returncode:
        raise ChildProcessError(f"{' '.join(argv[:2])}: " + " ".join((done.stdout + done.stderr).split()))
    return done.stdout


class Rig:
    """The machine under test, and the evidence of the check in hand."""

    def __init__(self, gpuprof: str, out: Path):
        self.gpuprof, self.out, self.check, self.cleanup = gpuprof, out, "machine", ExitStack()
        self.card: Json = {}
        self.idle_report: Json = {}
        self.smi_error = ""

    def folder(self, name: str) -> Path:
        parent = self.out / "runs" / self.check
        path = parent / f"{len(list(parent.glob('*'))):02}-{name}"
        path.mkdir(parents=True)
        return path

    def save(self, name: str, *argv: str) -> None:
        """Keeps what a command says. No verdict rests on it, so it may fail."""
        with open(self.folder(name) / "out.txt", "w") as file, suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(argv, stdout=file, stderr=file, timeout=20, check=False)

    def worker(self, name: str, flags: list[str] | None = None) -> Process:
        env = {"NCCL_SOCKET_IFNAME": "lo", **os.environ, "RANK": str(RANK)}
        return Process(self, name + ("" if flags is None else "-profiled"), [*WORKER, name], flags, env=env)

    def load(self, name: str) -> Process:
        """Starts a steady load outside gpuprof, so that no mean includes its start-up."""
        worker = self.worker(name)
        worker.answer()
        worker.send(sys.maxsize)
        time.sleep(SETTLE_S)
        return worker

    def watch_flags(self) -> list[str]:
        return ["--probes", "off", "--gpus", self.card["uuid"]]

    def smi(self, query: str) -> str:
        try:
            return output("nvidia-smi", "-i", self.card["uuid"], query, "--format=csv,noheader,nounits")
        except (OSError, subprocess.TimeoutExpired) as error:
            self.smi_error = str(error)
            return ""

    def pids(self) -> list[str]:
        return [pid for pid in self.smi("--query-compute-apps=pid").split() if pid.isdigit()]

    def gpu(self, report: Json) -> Json:
        """The card's entry in a report, with the report's reasons for whatever it lacks."""
        entry: Json = next((gpu for gpu in report["gpus"] if gpu["uuid"] == self.card["uuid"]), {})
        return {**entry, "why": reasons(report)}

    def need_ebpf(self) -> None:
        if not self.idle_report["sources"]["probes"].startswith("ebpf"):
            raise Skip("no eBPF: " + reasons(self.idle_report, probes=True))


def reasons(report: Json, probes: bool = False) -> str:
    gaps = [gap for gap in report["unmeasured"] if gap["what"].startswith("steps") == probes]
    return "; ".join(f"{gap['what']}: {gap['why']}" for gap in gaps) or "the report gives no reason"


def show(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def judge(what: str, got: float | None, low: float, high: float, against: str, why: str = "") -> Result:
    if got is None:
        return Result("FAIL", what, f"gpuprof has none, {against}. {why}".strip(), got, [low, high])
    verdict = "PASS" if low <= got <= high else "FAIL"
    return Result(verdict, what, f"gpuprof {show(got)}, {against}", got, [low, high])


def near(what: str, got: float | None, source: str, want: float, slack: float = 0, why: str = "") -> Result:
    against = f"{source} {show(want)} " + (f"+/- {show(slack)}" if slack else "exactly")
    return judge(what, got, want - slack, want + slack, against, why)


def same(what: str, got: object, source: str, want: object) -> Result:
    return Result("PASS" if got == want else "FAIL", what, f"gpuprof {got}, {source} {want}", got, want)


def total(report: Json, key: str, *names: str) -> int:
    return sum(call[key] or 0 for call in report["calls"] if call["kind"] in names or call["api"] in names)


def counted(rig: Rig, name: str) -> tuple[Callable[[str, str], int], Json]:
    """Subtracts a run that only warms up from one with STEPS more, which leaves start-up out."""
    rig.need_ebpf()
    short, long = (rig.worker(name, ["--budget", "100%"]) for _ in range(2))
    short.answer()
    long.answer()
    long.ask(STEPS)
    short.stop()
    after, before = long.report(), short.report()
    return lambda key, calls: total(after, key, calls) - total(before, key, calls), after


def check_launches(name: str, rig: Rig) -> Iterator[Result]:
    rig.need_ebpf()
    bare = rig.worker(name)  # In a process of its own, since the profiler hooks the driver.
    added, _ = counted(rig, name)
    bare.answer()
    bare.ask(str(bare.dir / "trace.json"))
    bare.stop()
    events = json.loads((bare.dir / "trace.json").read_text(errors="replace"), strict=False)["traceEvents"]
    calls = (event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver"))
    apis = {call["args"].get("correlation"): call["name"] for call in calls}
    kernels = Counter(apis.get(e["args"]["correlation"], "other") for e in events if e.get("cat") == "kernel")
    if not kernels:
        raise Skip(f"torch.profiler saw no kernel, gpuprof {added('count', 'launch')}")
    source = f"torch.profiler ({', '.join(f'{api} {count}' for api, count in sorted(kernels.items()))})"
    yield near("launches", added("count", "launch"), source, sum(kernels.values()), STEPS / 10)


def check_graph(rig: Rig) -> Iterator[Result]:
    added, report = counted(rig, "graph")
    yield near("replays", added("count", "graph_launch"), "made", STEPS)
    yield near("captured", total(report, "captured", "launch"), "made", GRAPH_KERNELS)
    # PyTorch may launch two kernels before a replay, to set the random state.
    yield judge("launches", added("count", "launch"), 0, 2 * STEPS, f"at most {2 * STEPS}")


def check_bytes(name: str, calls: str, sizes: tuple[int, ...], rig: Rig) -> Iterator[Result]:
    added, _ = counted(rig, name)
    yield near("calls", added("count", calls), "made", STEPS * len(sizes))
    yield near("bytes", added("bytes", calls), "made", STEPS * sum(sizes))


def check_steps(rig: Rig) -> Iterator[Result]:
    rig.need_ebpf()
    worker = rig.worker("waits", [])
    worker.answer()
    truth, report = worker.ask(STEPS), worker.report()
    steps, why = report["steps"], reasons(report, probes=True)
    yield near("count", steps["count"], "made", WARMUP + STEPS)
    for what, got, source, want in (
        ("step p50_ns", steps["duration"], "the loop's clock", median(truth["seconds"]) * 1e9),
        ("gpu_wait p50_ns", steps["phases"]["gpu_wait"], "CUDA events", median(truth["returned"])),
    ):
        yield near(what, got and got["p50_ns"], source, want, 0.1 * want, why)


def sharing(gpu: Json, others: list[str]) -> Result:
    if gpu.get("shared") is None:
        return Result("SKIP", "shared", f"gpuprof could not tell. {gpu['why']}")
    return same("shared", gpu["shared"], f"nvidia-smi's other pids {others} mean", bool(others))


def check_card(rig: Rig) -> Iterator[Result]:
    others = rig.pids()
    worker = rig.worker("spin", [])
    worker.answer()
    worker.send(sys.maxsize)
    time.sleep(WATCH_S)
    rig.save("processes", "nvidia-smi", "--query-compute-apps=gpu_uuid,pid", "--format=csv")
    report = worker.report()
    gpu = rig.gpu(report)
    yield same("uuid", [card["uuid"] for card in report["gpus"]], "PyTorch", [rig.card["uuid"]])
    yield same("ranks", gpu.get("ranks"), "RANK", [RANK])
    yield same("idle", gpu.get("idle"), "a spinning card", False)
    yield sharing(gpu, others)


def watch(rig: Rig, name: str) -> tuple[Json, dict[str, list[float]], list[float]]:
    """Watches a load. Returns gpuprof's figures, nvidia-smi's samples and the load's step times."""
    load = rig.load(name)
    watcher = Process(rig, "watcher", ["sleep", str(WATCH_S)], rig.watch_flags())
    samples: dict[str, list[float]] = {field: [] for field in SENSORS}
    while watcher.popen.poll() is None:
        for field, value in zip(SENSORS, rig.smi("--query-gpu=" + ",".join(SENSORS)).split(",")):
            with suppress(ValueError):  # [N/A]
                samples[field].append(float(value))
        time.sleep(0.2)
    (watcher.dir / "nvidia-smi.json").write_text(json.dumps(samples))
    gpu = {**rig.gpu(watcher.report()), "pids": rig.pids()}
    rig.save("dmon", "nvidia-smi", "dmon", "-c", "2", "-s", "ut", "--gpm-metrics", "2,3,5,10,20,21")
    load.stop()
    seconds = load.answer()["seconds"]
    load.finish()
    return gpu, samples, seconds


def work_figure(rig: Rig, gpu: Json, key: str, low: float, high: float) -> Result:
    if gpu.get(key) is None and key != "busy_pct" and rig.card["major"] < 9:
        return Result("SKIP", key, f"the card is older than Hopper. {gpu['why']}")
    return judge(key, gpu.get(key), low, high, f"this load should give {low} to {high}", gpu["why"])


def check_load(name: str, ranges: dict[str, tuple[int, int]], rig: Rig) -> Iterator[Result]:
    gpu, samples, _ = watch(rig, name)
    yield from (work_figure(rig, gpu, key, *bounds) for key, bounds in ranges.items())
    for field, (key, unit, (amount, share)) in SENSORS.items():
        if not samples[field]:
            yield Result(
                "SKIP", field, f"gpuprof {gpu.get(key)}, nvidia-smi has none. {rig.smi_error}".strip()
            )
            continue
        want = unit * (max(samples[field]) if "peak" in key else mean(samples[field]))
        yield near(field, gpu.get(key), "nvidia-smi", want, amount + share * want, gpu["why"])
        if key == "power_w":
            joules = want * (gpu.get("sampled_ns") or WATCH_S * 1e9) / 1e9
            yield near(
                "energy_j", gpu.get("energy_j"), "that power x time", joules, share * joules, gpu["why"]
            )
    if gpu["pids"]:  # The load is no part of the watcher's job.
        yield sharing(gpu, gpu["pids"])


def check_pcie(rig: Rig) -> Iterator[Result]:
    gpu, _, seconds = watch(rig, "upload")
    rate = UPLOAD_BYTES / mean(seconds)
    # The link also carries packet headers, and read requests the other way.
    for key, low, high in (("pcie_rx_bytes_per_s", 0.85, 1.35), ("pcie_tx_bytes_per_s", 0, 0.5)):
        against = f"{low} to {high} times the {show(rate)} copied in"
        yield judge(key, gpu.get(key), low * rate, high * rate, against, gpu["why"])


def check_privilege(rig: Rig) -> Iterator[Result]:
    load = rig.load("matmul")
    # Another user may be unable to reach the checkout.
    home = Path(rig.cleanup.enter_context(tempfile.TemporaryDirectory()))
    binary = shutil.copyfile(rig.gpuprof, home / "gpuprof")
    binary.chmod(0o755)
    user: Json = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    argv = [str(binary), "run", "-o", "run", *rig.watch_flags(), "--", "sleep", str(WATCH_S / 2)]
    try:
        os.chown(home, user.get("user", -1), -1)
        watcher = Process(rig, "watcher", argv, cwd=home, **user)
        if user and watcher.popen.wait() == 125:  # gpuprof refuses a card that this user cannot see.
            watcher.fail()
    except OSError as error:
        raise Skip(f"cannot watch the card without privilege: {error}") from error
    gpu = rig.gpu(watcher.report(home / "run"))
    shutil.copytree(home / "run", watcher.dir / "run")
    load.finish()
    if user and gpu.get("busy_pct") is None:
        raise Skip(f"uid {NOBODY} cannot read the card at all. {gpu['why']}")
    result = work_figure(rig, gpu, "sm_active_pct", 80, 100)
    yield result._replace(what=f"sm_active_pct as uid {user.get('user', os.geteuid())}")


def slowdown(ratios: list[float]) -> Result:
    ratio, margin = mean(ratios), STUDENT_T * stdev(ratios) / math.sqrt(ROUNDS)
    verdict = "PASS" if ratio + margin <= TARGET else "FAIL" if ratio - margin > TARGET else "SKIP"
    detail = f"{ratio:.4f} (95% interval {ratio - margin:.4f} to {ratio + margin:.4f}), at most {TARGET}"
    return Result(verdict, "time over bare", "too noisy: " * (verdict == "SKIP") + detail, ratios, TARGET)


def steps_in(seconds: float, worker: Process) -> int:
    """Waits for a worker, and pins it to the core that every timed worker gets."""
    warmup = worker.answer()
    os.sched_setaffinity(warmup["pid"], {max(os.sched_getaffinity(0))})
    return math.ceil(seconds / float(min(warmup["seconds"])))


def check_probe_cost(name: str, rig: Rig) -> Iterator[Result]:
    rig.need_ebpf()
    ratios = []
    for _ in range(ROUNDS):  # Fresh processes each round, since two bare ones differ too.
        pair = bare, profiled = rig.worker(name), rig.worker(name, [])
        count, spent = max([steps_in(TURN_S, worker) for worker in pair]), {bare: 0.0, profiled: 0.0}
        for worker in (bare, profiled, profiled, bare) * (TURNS // 2):
            spent[worker] += sum(worker.ask(count)["seconds"])
        ratios.append(spent[profiled] / spent[bare])
        bare.finish()
        if not total(profiled.report(), "seen", "launch"):
            raise ChildProcessError("gpuprof saw no launch, so there is no cost to judge")
    yield slowdown(ratios)


def check_sampler_cost(rig: Rig) -> Iterator[Result]:
    """NVML could slow any process on the card, which would cancel out of a pair."""
    worker = rig.worker("launches")
    count = steps_in(TURN_S * TURNS / 2, worker)
    ratios, before = [], mean(worker.ask(count)["seconds"])
    for _ in range(ROUNDS):
        watcher = Process(rig, "watcher", ["sh", "-c", "echo answer {}; cat"], rig.watch_flags())
        watcher.answer()
        time.sleep(SETTLE_S / 2)
        during = mean(worker.ask(2 * count)["seconds"])
        if not (report := watcher.report())["gpus"]:
            raise ChildProcessError(
                f"gpuprof took no sample, so there is no cost to judge. {reasons(report)}"
            )
        after = mean(worker.ask(count)["seconds"])
        ratios.append(2 * during / (before + after))
        before = after
    yield slowdown(ratios)


BUSY = {"busy_pct": (90, 100)}
CHECKS: dict[str, Callable[[Rig], Iterator[Result]]] = {
    "card": check_card,
    "spin": partial(check_load, "spin", {**BUSY, "sm_active_pct": (0, 5), "tensor_active_pct": (0, 1)}),
    "matmul": partial(
        check_load, "matmul", {**BUSY, "sm_active_pct": (80, 100), "tensor_active_pct": (40, 100)}
    ),
    "pcie": check_pcie,
    "privilege": check_privilege,
    **{name: partial(check_launches, name) for name in ("elementwise", "cublas", "cudnn")},
    "graph": check_graph,
    "copies": partial(check_bytes, "copies", "copy", COPY_BYTES),
    "nccl": partial(check_bytes, "nccl", "ncclAllReduce", (REDUCE_BYTES,)),
    "steps": check_steps,
    "sampler-cost": check_sampler_cost,
    "launch-cost": partial(check_probe_cost, "launches"),
    "training-cost": partial(check_probe_cost, "transformer"),
}


def meet_machine(rig: Rig) -> Iterator[Result]:
    rig.save("nvidia-smi", "nvidia-smi", "-q")
    rig.save("doctor", rig.gpuprof, "doctor", "--format", "json")
    card = rig.worker("describe")
    rig.card = card.answer()
    card.finish()
    if not rig.card["uuid"]:
        uuids = output("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").split()
        if len(uuids) != 1:
            raise Skip("this PyTorch does not say which card it uses, and there are several")
        rig.card["uuid"] = uuids[0]
    rig.idle_report = Process(rig, "idle", ["true"], []).report()
    yield from ()


def attempt(rig: Rig, check: Callable[[Rig], Iterator[Result]], deadline: float) -> list[Result]:
    """Runs a check to its end, its error or its time limit, and keeps what it had found by then."""
    results: list[Result] = []
    limit = min(CHECK_LIMIT_S, deadline - time.monotonic())

    def give_up(*_: object) -> None:
        if limit < CHECK_LIMIT_S:
            raise Skip(f"out of time; run it with --only {rig.check}")
        raise RuntimeError(f"not finished after {limit} s")

    signal.signal(signal.SIGALRM, give_up)
    try:
        with rig.cleanup:
            # The timer repeats, since clearing up after a stuck process can stick too.
            signal.setitimer(signal.ITIMER_REAL, limit, 10) if limit > 0 else give_up()
            results.extend(check(rig))
    except Skip as reason:
        results.append(Result("SKIP", "", str(reason)))
    except Exception as error:  # noqa: BLE001 (no error may cost the other checks)
        (rig.folder("error") / "traceback.txt").write_text(traceback.format_exc())
        results.append(Result("FAIL", "", str(error) if isinstance(error, OSError) else repr(error)))
    finally:
        signal.alarm(0)
    return results


def run_checks(rig: Rig, names: list[str]) -> int:
    deadline = time.monotonic() + TOTAL_LIMIT_S
    for obstacle in attempt(rig, meet_machine, deadline):
        print(
            f"gpu-check: nothing was checked; it needs a GPU, PyTorch for CUDA and gpuprof: {obstacle.detail}"
        )
        return 3
    machine = {**rig.card, "uid": os.geteuid(), "probes": rig.idle_report["sources"]["probes"]}
    print(", ".join(f"{key} {value}" for key, value in machine.items()), flush=True)
    rows: list[Json] = []
    for rig.check in names:
        for result in attempt(rig, CHECKS[rig.check], deadline):
            print(f"{result.verdict} {rig.check} {result.what}".strip() + f": {result.detail}", flush=True)
            rows.append({"check": rig.check, **result._asdict()})
        (rig.out / "results.json").write_text(json.dumps({"machine": machine, "results": rows}, indent=1))
    tally = Counter(row["verdict"] for row in rows)
    print(
        f"{tally['PASS']} passed, {tally['FAIL']} failed, {tally['SKIP']} skipped. Evidence is in {rig.out}"
    )
    return 1 if tally["FAIL"] else 0 if tally["PASS"] else 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--gpuprof", default="bin/gpuprof", metavar="PATH", help="default: %(default)s")
    parser.add_argument("--out", default=time.strftime("gpuprof-check-%Y%m%d-%H%M%S"), metavar="DIR")
    args = parser.parse_args()
    gpuprof, out = shutil.which(args.gpuprof), Path(args.out).absolute()
    if not gpuprof:
        parser.exit(
            2, f"gpu-check: cannot run {args.gpuprof}; copy in what `make build` makes, or use --gpuprof\n"
        )
    try:
        (out / "runs").mkdir(parents=True)
    except OSError as error:
        parser.exit(2, f"gpu-check: cannot make {out / 'runs'} ({error.strerror}); give a new --out\n")
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):  # gpuprof would count the unused ones as the job's.
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        return run_checks(Rig(os.path.abspath(gpuprof), out), args.only or list(CHECKS))
    finally:
        shutil.make_archive(str(out / "runs"), "gztar", out, "runs")


if __name__ == "__main__":
    work(sys.argv[2]) if sys.argv[1:2] == ["--work"] else sys.exit(main())
