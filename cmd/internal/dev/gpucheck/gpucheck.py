"""Check gpuprof's figures on a real GPU. Each check's docstring says what it proves.

Up to three processes use the card at once. The output directory gets results.json with every verdict,
runs/ with each process's log, run directory and report, and runs.tar.gz with all of runs/.

Exit status: 0 nothing failed, 1 something failed, 2 bad usage, 3 nothing could be checked.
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
from check_cards import check_card, check_load, check_pcie, check_privilege
from check_costs import check_probe_cost, check_sampler_cost
from plan import COPY_BYTES, REDUCE_BYTES, Json
from rig import Process, Rig, output
from verdicts import Result, Skip

CHECK_LIMIT_S, TOTAL_LIMIT_S = 150, 540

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
    "capture": check_capture,
    "capture-graph": check_captured_graph,
    "capture-cost": check_capture_cost,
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
    sys.exit(main())
