"""A machine whose processes say what a test tells them to, so that no time passes and load changes nothing."""

import json
import tempfile
import unittest
from itertools import chain, repeat
from pathlib import Path
from time import monotonic
from types import SimpleNamespace
from unittest.mock import patch

import check_cards
import gpucheck
import rig

UUID = "GPU-aaaa1111"


def report(**keys):
    return {"unmeasured": [], "calls": [], "gpus": [], "captures": [], "device": None, **keys}


def card(**figures):
    return report(gpus=[{"uuid": UUID, **figures}])


class Script:
    """One process. `pace` gives the seconds of a step, and the last of them holds for every later answer."""

    def __init__(self, report=None, pace=(0.1,), returned=None, trace=(), answers=None, status=0):
        self.pace, self.answers = chain(pace, repeat(pace[-1])), answers
        self.report, self.returned, self.trace = lambda *_: report, returned, list(trace)
        polls = chain([None], repeat(status))
        self.popen = SimpleNamespace(poll=lambda: next(polls), wait=lambda: status)

    def answer(self):
        return self.answers.pop(0) if self.answers else self.ask(3)

    def ask(self, request):
        if isinstance(request, str):
            return Path(request).write_text(json.dumps({"traceEvents": self.trace}))
        return {"seconds": [next(self.pace)] * request, "returned": [self.returned] * request, "pid": 0}

    def fail(self):
        raise ChildProcessError("it failed")

    def send(self, *_):
        pass

    stop = finish = send


class MachineTest(unittest.TestCase):
    def setUp(self):
        out = tempfile.TemporaryDirectory()
        self.addCleanup(out.cleanup)
        self.rig = rig.Rig("/bin/true", Path(out.name))
        self.rig.card = {"uuid": UUID, "major": 9, "simulated": False}
        self.rig.idle_report = report(sources={"probes": "ebpf"})
        self.rig.save = lambda *_: None
        self.pids = self.sensors = ""

    def verdicts(self, check, *scripts):
        """Runs a check, whose processes get the scripts in turn. Keeps its lines in self.said."""
        waiting = list(scripts)

        def start(rig, name, *_, **__):
            waiting[0].dir = rig.folder(name)
            return waiting.pop(0)

        self.rig.check = check
        with (
            patch("rig.Process", start),
            patch("check_cards.Process", start),
            patch("check_costs.Process", start),
            patch("check_rules.Process", start),
            patch.dict("os.environ", PATH=str(Path(__file__).parent), SENSORS=self.sensors, PIDS=self.pids),
            patch("time.sleep"),
            patch("os.sched_setaffinity"),
            patch("os.geteuid", lambda: 0),
            patch("os.chown"),
            patch.object(check_cards.shutil, "copytree"),
        ):
            results = gpucheck.attempt(self.rig, gpucheck.CHECKS[check], monotonic() + 1000)
        self.said = "\n".join(result.detail for result in results)
        return {result.what: result.verdict for result in results}

    def expect(self, check, scripts, *phrases, **wanted):
        """Each keyword is a verdict, with the names of the figures that must get it."""
        got = self.verdicts(check, *scripts)
        want = {what: verdict.replace("_", " ") for verdict, whats in wanted.items() for what in whats}
        self.assertEqual(got, want, self.said)
        for phrase in phrases:
            self.assertIn(phrase, self.said)
