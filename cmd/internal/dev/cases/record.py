"""Runs cases under gpuprof, and keeps as fixtures the recordings that give their right answers.

Run it through `make fixtures`, on a machine that is otherwise idle. doc.go describes the cases' JSON files.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import shlex
import signal
import site
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import answers
import fixtures

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[3]
NOBODY = "65534"
# The values of Tools.card, each of which has a directory of fixtures.
NO_CARD, SIMULATED, REAL = "cpu", "simulated-card", "real-card"


@dataclass(frozen=True)
class Case:
    """One entry of a JSON file here."""

    name: str
    job: str
    args: list[str]
    python: str = "TORCH"
    ranks: int = 0
    torchrun: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    ways: list[str] = field(default_factory=lambda: ["user", "root"])
    on_hang: str = ""
    answer: dict[str, Any] | None = None
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    later: str = ""
    basis: str = ""
    twin: str = ""
    twin_args: list[str] | None = None
    twin_answer: dict[str, Any] = field(default_factory=dict)

    def has_answer(self, way: str) -> bool:
        return bool(self.answer or self.details.get(way))

    def fixed(self) -> Case:
        """The same job, with the advice for one more finding applied."""
        switch = {} if self.twin_args else {"FIXED": str(int(self.env.get("FIXED", "0")) + 1)}
        return replace(
            self,
            name=f"{self.name}-fixed",
            args=self.twin_args or self.args,
            env={**self.env, **switch},
            ways=list(filter(self.has_answer, self.ways)),
            answer={"job.exit.code": 0, **self.twin_answer},
            details={},
        )


def load_cases() -> dict[str, Case]:
    listed = [entry for path in sorted(HERE.glob("*.json")) for entry in json.loads(path.read_text()).items()]
    return {name: Case(name, **{"args": [name], **fields}) for name, fields in listed}


@dataclass(frozen=True)
class Tools:
    """What a case runs with. `prefix` comes before gpuprof, and `job_args` after the job's own arguments."""

    gpuprof: Path
    python: Path
    card: str = NO_CARD
    prefix: Sequence[str] = ()
    job_args: Sequence[str] = ()


@dataclass(frozen=True)
class Recording:
    """A case's run. `report` is the JSON report, with what doc.go says is added for answers to check."""

    case: Case
    way: str
    card: str
    report: dict[str, Any]
    stderr: str
    fixture: bytes

    def differences(self) -> list[str]:
        """Gives a line for each part of the answer that the run did not give."""
        parts = self.case.answer or {}, self.case.details.get(self.way, {})
        return [line for part in parts for line in answers.differences(self.report, part)]

    def save(self, directory: Path = HERE / "testdata") -> Path:
        path = directory / self.card / f"{self.case.name}.{self.way}.jsonl.bz2"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.fixture)
        return path


class RecordingError(Exception):
    """The case left nothing to judge."""


class CannotBecomeUser(RecordingError):
    """As in a container whose root may not mount."""


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def command_of(case: Case, way: str, tools: Tools) -> list[str]:
    flags = [*case.flags, "--probes", "ebpf"] if way == "ebpf" else case.flags
    launcher = []
    if case.ranks:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={case.ranks}", *case.torchrun]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [str(tools.python), *launcher, str((HERE / case.job).resolve()), *case.args, *tools.job_args]
    return [*tools.prefix, str(tools.gpuprof), "run", "-o", "run", *flags, "--", *job]


def as_nobody(needed: list[Path], scratch: Path) -> list[str]:
    """Gives the words with which root runs a command as an ordinary user.

    What it needs may lie in a closed home directory. For this command alone, an open one then takes the
    home's place, holding only the entries that lead to what is needed.
    """
    entries: dict[Path, set[str]] = {}
    for path in needed:
        closed = next((each for each in reversed(path.parents) if not each.stat().st_mode & 0o001), None)
        if closed:
            entries.setdefault(closed, set()).add(path.relative_to(closed).parts[0])
    command = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
    mounts = []
    for number, (closed, names) in enumerate(entries.items()):
        opened = scratch / f"home-{number}"
        for name in names:
            (opened / name).mkdir(parents=True)
            mounts.append(["mount", "--rbind", str(closed / name), str(opened / name)])
        mounts.append(["mount", "--rbind", str(opened), str(closed)])
    script = "\n".join([*map(shlex.join, mounts), 'exec "$@"'])
    return ["unshare", "--mount", "sh", "-ec", script, "sh", *command] if mounts else command


def has_hung(directory: Path) -> bool:
    return any(json.loads(path.read_text())["hang"] for path in directory.glob("run/manifest-*.json"))


def await_end(process: subprocess.Popen[bytes], case: Case, directory: Path, timeout: float) -> None:
    deadline, awaits_hang = time.monotonic() + timeout, bool(case.on_hang)
    try:
        while process.poll() is None:
            if time.monotonic() > deadline:
                raise RecordingError(f"it did not end in {timeout:.0f} s")
            if awaits_hang and has_hung(directory):
                awaits_hang = False
                if case.on_hang == "release":
                    (directory / "released").touch()
                else:
                    process.terminate()
            time.sleep(0.1)
    finally:
        stop(process)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Asks first, since torchrun's ranks have sessions of their own, and only torchrun can end them."""
    process.terminate()
    try:
        process.wait(40)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def prefixes_of(python: Path) -> list[Path]:
    """Gives a Python's environment, and the installation that it was made from."""
    asked = subprocess.check_output([python, "-c", "import sys; print(sys.prefix); print(sys.base_prefix)"])
    return [Path(line) for line in asked.decode().splitlines()]


def record(case: Case, way: str, tools: Tools, directory: Path, timeout: float = 240) -> Recording:
    """Runs a case in a directory, which it makes, and where the run stays as "run".

    `way` is "user", "root", or "ebpf" for root with no hook. Only root can record the last two.
    """
    if way != "user" and os.geteuid() != 0:
        raise RecordingError("it needs root")
    directory = directory.resolve()
    directory.mkdir(parents=True)
    directory.chmod(0o777)
    prefixes = prefixes_of(tools.python)
    command = command_of(case, way, tools)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GPUPROF_")}
    env = {
        **inherited,
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"], str(directory)),
        **dict.fromkeys(["GPUPROF_DEV_JOURNAL", "HF_HUB_OFFLINE", "PYTHONDONTWRITEBYTECODE"], "1"),
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONUSERBASE": site.getuserbase(),  # What `pip --user` installed would go with HOME.
        **case.env,
    }
    with tempfile.TemporaryDirectory() as scratch:
        if way == "user" and os.geteuid() == 0:
            needed = [HERE, directory, tools.gpuprof, tools.python, *prefixes]
            needed += filter(Path.exists, [Path(site.getusersitepackages())])
            become = as_nobody(needed, Path(scratch))
            trial = subprocess.run([*become, "true"], capture_output=True, text=True, check=False)
            if trial.returncode:
                raise CannotBecomeUser(f"root cannot run it as nobody here ({trial.stderr.strip()})")
            command = [*become, *command]
        with open(directory / "stdout", "wb") as stdout, open(directory / "stderr", "wb") as stderr:
            process = subprocess.Popen(
                command, cwd=directory, env=env, stdout=stdout, stderr=stderr, start_new_session=True
            )
        await_end(process, case, directory, timeout)
    paths = {str(Path.home()): "/home/user", str(ROOT): "/gpuprof", str(directory): "/job"}
    paths.update({str(tools.python): "/env/bin/python", **{str(prefix): "/env" for prefix in prefixes}})
    return read_recording(case, way, tools, directory, paths)


def read_recording(case: Case, way: str, tools: Tools, directory: Path, paths: dict[str, str]) -> Recording:
    stderr = (directory / "stderr").read_text(errors="replace")
    journals = list(directory.glob("run/.journal-*.gz"))
    if len(journals) != 1:
        raise RecordingError(f"it left no journal:\n{stderr[-2000:]}")
    entries = [json.loads(line) for line in gzip.decompress(journals[0].read_bytes()).splitlines()]
    manifests = entries[0]["Start"]["Manifest"], entries[-1]["End"]["Manifest"]
    if entries[-1]["End"]["Facts"].get("probed", False) != (way != "user"):
        raise RecordingError("eBPF must work for root, and not for an ordinary user")
    lines = fixtures.source_lines(entries, sorted((HERE / case.job).resolve().parent.glob("*.py")))

    asked: list[str | Path] = [tools.gpuprof, "report", "--format", "json", directory / "run"]
    report = json.loads(subprocess.check_output(asked))
    report["text"] = " ".join(stderr.split())
    for where in filter(None, (finding["where"] for finding in report["findings"])):
        where["source"] = lines.get(f"{Path(where['file']).name}:{where['line']}")

    clock = directory / "clock.csv"
    header = {
        "Card": tools.card,
        "Output": (directory / "stdout").read_text(errors="replace"),
        "Clock": clock.read_text() if clock.exists() else "",
        "Lines": lines,
    }
    for manifest in manifests:
        fixtures.scrub_manifest(manifest, tools.card == SIMULATED)
    fixture = fixtures.pack(header, entries, fixtures.Scrubber(manifests[0]["host"], paths))
    return Recording(case, way, tools.card, report, stderr, fixture)


def installed_tools(case: Case, gpuprof: Path) -> Tools:
    """Finds the environment that `make test` installs for a case."""
    environment = Path(os.environ[f"GPUPROF_TEST_{case.python}"])
    if case.python == "CARD":
        return Tools(gpuprof, environment / "python", SIMULATED, [str(environment / "with-card")])
    return Tools(gpuprof, environment / "bin/python")


def refresh(case: Case, way: str, options: argparse.Namespace) -> bool:
    """Replaces a fixture, unless the new recording has the wrong answer."""
    label = f"{case.name}.{way}"
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        directory = Path(options.keep or scratch) / label
        try:
            recording = record(case, way, installed_tools(case, options.gpuprof.resolve()), directory)
        except RecordingError as error:
            print(f"FAIL {label}: {error}", flush=True)
            return False
    if not case.has_answer(way):
        print(f"{recording.stderr}\nFAIL {label}: there is no answer yet for: {case.later}", flush=True)
        return False
    if wrong := recording.differences():
        print(recording.stderr, f"FAIL {label}:", *wrong, sep="\n", flush=True)
        return False
    print(f"ok   {recording.save(options.output)}, {len(recording.fixture) // 1000} KB", flush=True)
    return True


def main() -> int:
    cases = load_cases()
    twins = [case.fixed() for case in cases.values() if (case.basis or case.twin_answer) and not case.twin]
    cases.update((twin.name, twin) for twin in twins)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE[.WAY]", help="default: every case with an answer")
    parser.add_argument("--gpuprof", type=Path, default=ROOT / "bin/gpuprof")
    parser.add_argument("--output", type=Path, default=HERE / "testdata", help="where the fixtures go")
    parser.add_argument("--keep", metavar="DIR", help="keep the runs in this directory")
    options = parser.parse_args()
    chosen = []
    answered = [f"{name}.{way}" for name, case in cases.items() for way in case.ways if case.has_answer(way)]
    for label in options.names or answered:
        name, _, only = label.partition(".")
        if name not in cases or only and only not in cases[name].ways:
            parser.error(f"there is no case {label}")
        chosen += [(cases[name], way) for way in ([only] if only else cases[name].ways)]
    failed = [f"{case.name}.{way}" for case, way in chosen if not refresh(case, way, options)]
    if failed:
        print("These fixtures were left as they were:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
