"""Holds a JSON report to a case's answer. answers.go does the same for replays, where there is no Python.

An answer maps paths to what must be there. testdata/answers.json has examples, which both must agree with.

A path's parts are joined by dots. In a list, a part is an index, * for every item, # for the length, or
KEY=VALUE for the first item that has it. What is missing is null.

What must be there is a plain value, a list of such, or an object of conditions: "min" and "max" for a number,
and "has" and "lacks" for the phrases of a text or the items of a list.
"""

from __future__ import annotations

import json
from typing import Any


def look_up(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    part, rest = path[0], path[1:]
    if isinstance(value, dict):
        return look_up(value.get(part), rest)
    if not isinstance(value, list):
        return None
    if part == "*":
        return [look_up(item, rest) for item in value]
    if part == "#":
        return len(value)
    key, _, wanted = part.partition("=")
    for index, item in enumerate(value):
        if part == str(index) or wanted and look_up(item, [key]) == wanted:
            return look_up(item, rest)
    return None


def meets(got: Any, condition: str, operand: Any) -> bool:
    if condition in ("min", "max"):
        return isinstance(got, (int, float)) and (got >= operand if condition == "min" else got <= operand)
    if condition in ("has", "lacks"):
        return isinstance(got, (str, list)) and all((each in got) == (condition == "has") for each in operand)
    return False


def fits(got: Any, want: Any) -> bool:
    if isinstance(want, dict):
        return all(meets(got, condition, operand) for condition, operand in want.items())
    if isinstance(want, list):
        return isinstance(got, list) and len(got) == len(want) and all(map(fits, got, want))
    return bool(got == want)


def differences(report: dict[str, Any], answer: dict[str, Any]) -> list[str]:
    """Gives a line for each part of the answer that the report does not give."""
    found = {path: look_up(report, path.split(".")) for path in answer}
    return [
        f"{path} is {json.dumps(found[path])[:300]}, want {json.dumps(want)}"
        for path, want in answer.items()
        if not fits(found[path], want)
    ]
