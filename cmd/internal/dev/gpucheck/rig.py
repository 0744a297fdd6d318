"""Starts workers and gpuprof, and keeps what they say as evidence."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn

from plan import Json
from verdicts import Skip

WORKER = [sys.executable, str(Path(__file__).absolute().with_name("workloads.py"))]
RANK, SETTLE_S = 3, 1.5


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
        log = (self.dir / "log.txt").read_text(errors="replace")
        said = log.split("\ngpuprof: ")[0].strip().split("\n")
        cause = ([line for line in said if "Error: " in line] or said)[-1]
        if status < 0:
            cause = f"killed by {signal.Signals(-status).name}"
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


def own_trace(worker: Process) -> list[Json]:
    """Has a worker take some steps under torch.profiler, and gives the trace's events."""
    path = worker.dir / "trace.json"
    worker.ask(str(path))
    return list(json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"])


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

    @property
    def simulated(self) -> bool:
        return bool(self.card["simulated"])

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
    gaps = [gap for gap in report["unmeasured"] if (gap["id"] == "steps") == probes]
    return "; ".join(f"{gap['what']}: {gap['why']}" for gap in gaps) or "the report gives no reason"


def total(report: Json, key: str, *names: str) -> int:
    return sum(call[key] or 0 for call in report["calls"] if call["kind"] in names or call["api"] in names)
