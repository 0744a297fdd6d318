"""Tests how checks are run: their limits, their evidence and the exit status."""

import io
import json
import signal
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import gpucheck
from rig import Process
from scripted import MachineTest
from verdicts import Result


def gives(verdict):
    return lambda _: [Result(verdict, "figure", "as it is")]


class Parts(MachineTest):
    def run_parts(self, *parts, wanted=None):
        """Gives the exit status, and each check's verdicts. The part's clock moves only when a check moves it."""
        self.now = 0
        with (
            patch("gpucheck.PARTS", dict(enumerate(parts))),
            patch("gpucheck.meet_machine", lambda _: []),
            patch("gpucheck.time", SimpleNamespace(monotonic=lambda: self.now)),
            redirect_stdout(io.StringIO()) as output,
        ):
            status = gpucheck.run_checks(self.rig, wanted or [name for part in parts for name in part])
        self.said = output.getvalue()
        return status, self.saved()

    def saved(self):
        rows = json.loads((self.rig.out / "results.json").read_text())["results"]
        return [f"{row['check']} {row['verdict']}" for row in rows]

    def test_exit_status(self):
        for verdicts, status in (
            (["PASS", "SKIP", "NOT JUDGED"], 0),
            (["PASS", "FAIL", "NOT RUN"], 1),
            (["SKIP", "NOT JUDGED"], 3),
            (["PASS", "NOT RUN"], 4),
        ):
            self.assertEqual(self.run_parts({verdict: gives(verdict) for verdict in verdicts})[0], status)
        self.assertIn("1 passed, 0 failed, 0 skipped, 0 not judged, 1 not run", self.said)
        self.assertNotIn("[simulated]", self.said)

    def test_only_what_is_wanted_runs(self):
        self.assertEqual(
            self.run_parts({"a": gives("FAIL")}, {"b": gives("PASS")}, wanted=["b"]), (0, ["b PASS"])
        )

    def test_each_part_has_its_own_deadline(self):
        def slow(_):
            self.now += gpucheck.PART_LIMIT_S
            yield Result("PASS", "figure", "")

        got = self.run_parts({"slow": slow, "late": gives("PASS")}, {"next": gives("PASS")})
        self.assertEqual(got, (4, ["slow PASS", "late NOT RUN", "next PASS"]))
        self.assertIn("run it with --only late", self.said)
        self.assertLess(gpucheck.PART_LIMIT_S + gpucheck.CLEAR_UP_S, 8 * 60)

    def test_a_crash_costs_only_its_own_check(self):
        def crash(rig):
            self.assertEqual(self.saved(), ["first PASS"])
            yield Result("PASS", "before", "")
            Process(
                rig, "worker", [sys.executable, "-c", "raise RuntimeError('no socket\\nand advice')"]
            ).answer()

        got = self.run_parts({"first": gives("PASS"), "crash": crash, "last": gives("PASS")})
        self.assertEqual(got, (1, ["first PASS", "crash PASS", "crash FAIL", "last PASS"]))
        self.assertIn("FAIL crash: RuntimeError: no socket (status 1", self.said)

    def test_a_hung_worker_is_killed_at_either_limit(self):
        for limit, verdict in (("CHECK_LIMIT_S", "FAIL"), ("PART_LIMIT_S", "NOT RUN")):
            worker = Process(self.rig, "worker", ["sleep", "600"])
            with patch.object(gpucheck, limit, 0.2):
                deadline = gpucheck.time.monotonic() + gpucheck.PART_LIMIT_S
                results = gpucheck.attempt(self.rig, lambda _, hung=worker: hung.answer(), deadline)
            self.assertEqual([result.verdict for result in results], [verdict])
            self.assertEqual(worker.popen.wait(60), -signal.SIGKILL)
