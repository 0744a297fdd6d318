"""Checks the card against what the simulated card assumes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from assumptions import Rule, rules
from rig import Process, Rig
from verdicts import Result, show

MEASURE = [sys.executable, str(Path(__file__).absolute().with_name("measure.py"))]


def hold(what: str, measured: object, rule: Rule) -> Result:
    if measured is None:
        return Result("SKIP", what, "this machine cannot measure it", None, rule.assumed)
    if rule.factor and isinstance(measured, (int, float)) and isinstance(rule.assumed, float):
        agrees = rule.assumed / rule.factor <= measured <= rule.assumed * rule.factor
        detail = f"measured {show(measured)}, assumed {show(rule.assumed)} within a factor of {rule.factor}"
    else:
        agrees, detail = measured == rule.assumed, f"measured {measured!r}, assumed {rule.assumed!r}"
    if agrees:
        return Result("PASS", what, detail, measured, rule.assumed)
    return Result("FAIL", what, f"{detail}. Correct {rule.where}", measured, rule.assumed)


def check_rules(rig: Rig) -> Iterator[Result]:
    """Proves that the simulated card behaves as this one does. A failure here is the simulation's."""
    left, worker = rules(), Process(rig, "measure", MEASURE)
    while answer := worker.answer():
        yield hold(answer["what"], answer["value"], left.pop(answer["what"]))
    worker.finish()
    for what, rule in left.items():
        yield Result("FAIL", what, f"measuring it failed; see {worker.dir / 'log.txt'}", None, rule.assumed)
