"""Judges a figure."""

from __future__ import annotations

from typing import NamedTuple

# Each verdict, and its word in the last line.
VERDICTS = {
    "PASS": "passed",
    "FAIL": "failed",
    "SKIP": "skipped",  # This machine cannot settle it.
    "NOT JUDGED": "not judged",  # It ran, and has no right answer to be held to.
    "NOT RUN": "not run",  # Its part ran out of time.
}


class Result(NamedTuple):
    verdict: str
    what: str
    detail: str
    got: object = None
    want: object = None


class Skip(Exception):
    """This machine cannot settle the check."""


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
