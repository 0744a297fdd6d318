"""Checks gpuprof's figures, and the simulated card's rules, on a real GPU.

Each check's docstring says what it proves. Up to three processes use the card at once. The output directory
gets results.json with every verdict, runs/ with each process's log, run directory and report, fixtures/ with
the recorded cases, and an archive of each of the two.

Exit status: 0 nothing failed, 1 something failed, 2 bad usage, 3 nothing could be checked, 4 out of time.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from check_calls import check_bytes, check_graph, check_launches, check_steps
from check_captures import check_capture, check_capture_cost, check_captured_graph
from check_cards import check_card, check_matmul, check_pcie, check_privilege, check_spin
from check_cases import check_case, one_card_cases
from check_clock import JOBS, check_clock
from check_costs import check_probe_cost, check_sampler_cost
from check_rules import check_rules
from plan import COPY_BYTES, REDUCE_BYTES, Json
from rig import Process, Rig, output
from verdicts import VERDICTS, Result, Skip

Check = Callable[[Rig], Iterator[Result]]

# A part's limit leaves enough of its eight minutes for clearing up and for the archives.
CHECK_LIMIT_S, PART_LIMIT_S, CLEAR_UP_S = 150, 400, 45
SIMULATED = "SIMULATED CARD: this tests the check itself, and no figure here is a GPU's."


def cases_as(way: str, *jobs: str) -> dict[str, Check]:
    chosen = [case for case in one_card_cases() if case.job in jobs and way in case.ways]
    return {f"{case.name}.{way}": partial(check_case, case, way) for case in chosen}


# The parts, and the checks in each, stand in the order of their value.
PARTS: dict[str, dict[str, Check]] = {
    "the simulated card's rules, and gpuprof's figures": {
        "rules": check_rules,
        "card": check_card,
        "steps": check_steps,
        "spin": check_spin,
        "matmul": check_matmul,
        "capture": check_capture,
        **{name: partial(check_launches, name) for name in ("elementwise", "cublas", "cudnn")},
        "graph": check_graph,
        "copies": partial(check_bytes, "copies", "copy", COPY_BYTES),
        "nccl": partial(check_bytes, "nccl", "ncclAllReduce", (REDUCE_BYTES,)),
        "capture-graph": check_captured_graph,
        "privilege": check_privilege,
        "pcie": check_pcie,
    },
    "the cases, as an ordinary user": cases_as("user", "gpu.py"),
    "how much gpuprof slows a job": {
        "training-cost": partial(check_probe_cost, "transformer"),
        "launch-cost": partial(check_probe_cost, "launches"),
        "sampler-cost": check_sampler_cost,
        "capture-cost": check_capture_cost,
    },
    "the cases, as root": cases_as("root", "gpu.py"),
    "steps on the GPU's clock": {f"clock-{name}": partial(check_clock, name) for name in JOBS},
    "why the card is slow": cases_as("user", "slow_card.py"),
    "why the card is full": cases_as("user", "full_card.py", "card_memory.py", "card_leaks.py"),
}
CHECKS = {name: check for part in PARTS.values() for name, check in part.items()}


def meet_machine(rig: Rig) -> Iterator[Result]:
    rig.save("nvidia-smi", "nvidia-smi", "-q")
    rig.save("doctor", rig.gpuprof, "doctor", "--format", "json")
    card = rig.worker("describe")
    rig.card = card.answer()
    card.finish()
    if rig.simulated and "SIMCARD_DIR" in os.environ:  # Some checks use the card as another user.
        os.chmod(os.environ["SIMCARD_DIR"], 0o777)
    if not rig.card["uuid"]:
        uuids = output("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").split()
        if len(uuids) != 1:
            raise Skip("this PyTorch does not say which card it uses, and there are several")
        rig.card["uuid"] = uuids[0]
    rig.idle_report = Process(rig, "idle", ["true"], []).report()
    yield from ()


class OutOfTime(Exception):
    """The part's time is up."""


def attempt(rig: Rig, check: Check, deadline: float) -> list[Result]:
    """Runs a check to its end, its error or its time limit, and keeps what it had found by then."""
    results: list[Result] = []
    limit = min(CHECK_LIMIT_S, deadline - time.monotonic())

    def give_up(*_: object) -> None:
        raise OutOfTime() if limit < CHECK_LIMIT_S else RuntimeError(f"not finished after {limit} s")

    signal.signal(signal.SIGALRM, give_up)
    try:
        with rig.cleanup:
            # The timer repeats, since clearing up after a stuck process can stick too.
            signal.setitimer(signal.ITIMER_REAL, limit, CLEAR_UP_S) if limit > 0 else give_up()
            results.extend(check(rig))
    except OutOfTime:
        results.append(Result("NOT RUN", "", f"out of time; run it with --only {rig.check}"))
    except Skip as reason:
        results.append(Result("SKIP", "", str(reason)))
    except Exception as error:  # noqa: BLE001 (no error may cost the other checks)
        (rig.folder("error") / "traceback.txt").write_text(traceback.format_exc())
        results.append(Result("FAIL", "", str(error) if isinstance(error, OSError) else repr(error)))
    finally:
        signal.alarm(0)
    return results


class Results:
    """Prints verdicts and saves them as they come, so that a check that is killed loses none."""

    def __init__(self, rig: Rig):
        self.path = rig.out / "results.json"
        self.machine = {**rig.card, "uid": os.geteuid(), "probes": rig.idle_report["sources"]["probes"]}
        self.rows: list[Json] = []
        # Every line has the mark, since lines get quoted singly.
        self.mark = "[simulated] " if rig.simulated else ""
        if rig.simulated:
            print(SIMULATED)
        self.say(", ".join(f"{key} {value}" for key, value in self.machine.items()))

    def say(self, line: str) -> None:
        print(self.mark + line, flush=True)

    def add(self, check: str, results: list[Result]) -> None:
        for result in results:
            self.say(f"{result.verdict} {check} {result.what}".strip() + f": {result.detail}")
            self.rows.append({"check": check, **result._asdict()})
        self.path.write_text(json.dumps({"machine": self.machine, "results": self.rows}, indent=1))

    def close(self) -> int:
        """Sums up, and gives the exit status."""
        tally = Counter(row["verdict"] for row in self.rows)
        counts = ", ".join(f"{tally[verdict]} {word}" for verdict, word in VERDICTS.items())
        self.say(f"{counts}. Evidence is in {self.path.parent}")
        return 1 if tally["FAIL"] else 4 if tally["NOT RUN"] else 0 if tally["PASS"] else 3


def run_checks(rig: Rig, wanted: list[str]) -> int:
    began = time.monotonic()  # Meeting the machine comes out of the first part's time.
    for obstacle in attempt(rig, meet_machine, began + PART_LIMIT_S):
        print(
            f"gpu-check: nothing was checked; it needs a GPU, PyTorch for CUDA and gpuprof: {obstacle.detail}"
        )
        return 3
    results = Results(rig)
    for number, part in enumerate(PARTS.values(), 1):
        if names := [name for name in part if name in wanted]:
            for rig.check in names:
                results.add(rig.check, attempt(rig, part[rig.check], began + PART_LIMIT_S))
            results.say(f"Part {number} took {time.monotonic() - began:.0f} s")
            began = time.monotonic()
    return results.close()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--list", action="store_true", help="list the parts and their checks")
    which.add_argument("--part", type=int, choices=range(1, len(PARTS) + 1), help="run one part")
    which.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help="run these checks")
    parser.add_argument("--gpuprof", default="bin/gpuprof", metavar="PATH", help="default: %(default)s")
    parser.add_argument("--out", default=time.strftime("gpuprof-check-%Y%m%d-%H%M%S"), metavar="DIR")
    return parser.parse_args()


def refuse(reason: str) -> int:
    print(f"gpu-check: {reason}", file=sys.stderr)
    return 2


def main() -> int:
    args = parse_arguments()
    if args.list:
        for number, (title, part) in enumerate(PARTS.items(), 1):
            print(f"Part {number}, {title}: {' '.join(part)}")
        return 0
    gpuprof, out = shutil.which(args.gpuprof), Path(args.out).absolute()
    if not gpuprof:
        return refuse(f"cannot run {args.gpuprof}; copy in what `make build` makes, or use --gpuprof")
    try:
        (out / "runs").mkdir(parents=True)
    except OSError as error:
        return refuse(f"cannot make {out / 'runs'} ({error.strerror}); give a new --out")
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):  # gpuprof would count the unused ones as the job's.
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    wanted = args.only or (list(PARTS.values())[args.part - 1] if args.part else CHECKS)
    try:
        return run_checks(Rig(os.path.abspath(gpuprof), out), list(wanted))
    finally:
        for folder in ("fixtures", "runs"):
            if (out / folder).exists():
                shutil.make_archive(str(out / folder), "gztar", out, folder)


if __name__ == "__main__":
    sys.exit(main())
