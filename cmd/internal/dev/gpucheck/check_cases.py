"""Checks gpuprof's verdicts on the jobs of ../cases, whose right answers are known."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from rig import Rig
from verdicts import Result, Skip

sys.path.append(str(Path(__file__).resolve().parents[1] / "cases"))

import record


def one_card_cases() -> list[record.Case]:
    """Those with an answer come first."""
    cases = [case for case in record.load_cases().values() if case.python == "CARD" and not case.ranks]
    return sorted(cases, key=lambda case: case.answer is None)


def check_case(case: record.Case, way: str, rig: Rig) -> Iterator[Result]:
    """Proves that a job gets its right answer, and keeps the recording, right or wrong, for replays."""
    if way != "user":
        rig.need_ebpf()
    card = record.SIMULATED if rig.simulated else record.REAL
    tools = record.Tools(Path(rig.gpuprof), Path(sys.executable), card, job_args=["--products"])
    directory = rig.folder(way) / "job"
    try:
        recording = record.record(case, way, tools, directory)
    except record.CannotBecomeUser as reason:
        raise Skip(f"{reason}; run this part as an ordinary user") from None
    # Some cases are meant to run out of memory. Any other death means that the case did not happen.
    if recording.report["job"]["exit"]["code"] != 0 and "OutOfMemoryError" not in recording.stderr:
        raise ChildProcessError(f"the job crashed; see {directory / 'stderr'}")
    saved = f"saved as {os.path.relpath(recording.save(rig.out / 'fixtures'), rig.out)}"
    found = [finding["id"] for finding in recording.report["findings"]]
    if not case.has_answer(way):
        detail = f"There is no answer yet for: {case.later}. gpuprof found {found}; {saved}"
        yield Result("NOT JUDGED", "answer", detail, found)
    elif wrong := recording.differences():
        yield Result("FAIL", "answer", "; ".join([*wrong, saved]), found, case.answer)
    else:
        unchecked = f"not checked: {case.later}; " if case.later else ""
        yield Result("PASS", "answer", f"gpuprof found {found}; {unchecked}{saved}", found, case.answer)
