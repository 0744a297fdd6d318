"""Shows that each check passes a machine that agrees with gpuprof, and fails one that does not."""

import dataclasses
from functools import partial
from unittest.mock import patch

import check_cases
import check_rules
import gpucheck
import record
from plan import MIB, UPLOAD_BYTES
from scripted import MachineTest, Script, card, report

SLOWDOWN = ["time over bare"]
WORK = ["sm_active_pct", "tensor_active_pct"]
SENSORS = [
    "utilization.gpu",
    "power.draw",
    "enforced.power.limit",
    "memory.used",
    "temperature.gpu",
    "clocks.sm",
]
REST = ["busy_pct", "energy_j", "shared"]
WORKING_SMI = "100, 680.25, 700.00, 900, 49, 1900"


def calls(**counts):
    """Each keyword is a kind or an API, with its figures."""
    none = dict.fromkeys(["count", "bytes", "captured", "seen"])
    return report(calls=[{"kind": name, "api": name, **none, **row} for name, row in counts.items()])


def kernels(api, count, first=0):
    for number in range(first, first + count):
        yield {"cat": "cuda_runtime", "name": api, "args": {"correlation": number}}
        yield {"cat": "kernel", "args": {"correlation": number}}


class Calls(MachineTest):
    def launches(self, counted, trace):
        return [
            Script(trace=trace),
            Script(calls(launch={"count": 7})),
            Script(calls(launch={"count": 7 + counted})),
        ]

    def test_launches(self):
        trace = [
            *kernels("cudaLaunchKernel", 300),
            *kernels("cuLaunchKernelEx", 100, 300),
            {"cat": "gpu_memset"},
        ]
        sources = "torch.profiler (cuLaunchKernelEx 100, cudaLaunchKernel 300) 400 +/- 10"
        self.expect("elementwise", self.launches(400, trace), sources, PASS=["launches"])
        self.expect("cublas", self.launches(700, trace), FAIL=["launches"])  # One export calls another.
        self.expect("cudnn", self.launches(300, trace), "gpuprof 300", FAIL=["launches"])  # One has no probe.
        self.expect("cudnn", self.launches(300, []), "torch.profiler saw no kernel", SKIP=[""])

    def test_graph(self):
        nested = calls(graph_launch={"count": 200}, launch={"count": 700, "captured": 20})
        self.expect("graph", [Script(calls()), Script(nested)], FAIL=["replays", "captured", "launches"])

    def test_bytes(self):
        for check, name in (("copies", "copy"), ("nccl", "ncclAllReduce")):
            nested = calls(**{name: {"count": 400, "bytes": 800 * MIB}})
            self.expect(check, [Script(calls()), Script(nested)], FAIL=["calls", "bytes"])

    def test_steps(self):
        def worker(count, step_ns, wait_ns):
            steps = {
                "count": count,
                "duration": {"p50_ns": step_ns},
                "phases": {"gpu_wait": {"p50_ns": wait_ns}},
            }
            return [Script(report(steps=steps), returned=60e6)]

        whats = ["count", "step p50_ns", "gpu_wait p50_ns"]
        self.expect("steps", worker(103, 101e6, 62e6), PASS=whats)
        self.expect("steps", worker(206, 50e6, 40e6), FAIL=whats)

    def test_no_probes(self):
        gap = {"id": "steps", "what": "steps", "why": "probes were turned off"}
        self.rig.idle_report = report(sources={"probes": "off"}, unmeasured=[gap])
        needing = (
            "elementwise cublas cudnn graph copies nccl steps launch-cost training-cost logs-each-step.root"
        )
        for check in needing.split():
            self.expect(check, [], "probes were turned off", SKIP=[""])


class Captures(MachineTest):
    def test_capture(self):
        def worker(compute_ns, trace):
            return [Script(report(device={"compute_ns": compute_ns, "steps": 4}), returned=60e6, trace=trace)]

        whats = ["compute_ns", "the job's profiler sees kernels"]
        self.expect("capture", worker(242e6, kernels("cudaLaunchKernel", 1)), PASS=whats)
        self.expect("capture", worker(120e6, []), FAIL=whats)

    def test_graph_loses_kernels(self):
        device = {"kernels": [{"name": "atanh_kernel", "count": 20}, {"name": "gemm", "count": 20}]}
        self.expect("capture-graph", [Script(report(device=device))], FAIL=["kernels"])

    def test_cost(self):
        def rounds(captures, afterwards):
            for _ in range(5):
                yield from (Script(), Script(report(captures=captures), pace=[0.1] * 4 + [afterwards]))

        whats = ["pause_ns", "time afterwards"]
        self.expect("capture-cost", rounds([{"pause_ns": 1e9}], 0.1), PASS=whats)
        self.expect("capture-cost", rounds([{"pause_ns": 4e9}], 0.103), FAIL=whats)
        self.expect("capture-cost", rounds([], 0.1), "nothing was captured", FAIL=[""])


class Costs(MachineTest):
    def test_probes(self):
        def rounds(ratios, seen=1):
            for ratio in ratios:
                yield from (Script(), Script(calls(launch={"seen": seen}), pace=[0.1 * ratio]))

        self.expect(
            "launch-cost", rounds([1.002] * 5), "1.0020 (95% interval 1.0020 to 1.0020)", PASS=SLOWDOWN
        )
        self.expect("training-cost", rounds([1.03] * 5), "1.0300", FAIL=SLOWDOWN)
        noisy = "too noisy: 0.9900 (95% interval 0.9220 to 1.0580)"
        self.expect("launch-cost", rounds([0.95, 1.05, 0.95, 1.05, 0.95]), noisy, SKIP=SLOWDOWN)
        self.expect("launch-cost", rounds([1], seen=0), "saw no launch", FAIL=[""])

    def test_sampler(self):
        def processes(ratio, watched):
            return [Script(pace=[0.1, 0.1] + [0.1 * ratio, 0.1] * 5), *(Script(watched) for _ in range(5))]

        self.expect("sampler-cost", processes(1.002, card()), "1.0020", PASS=SLOWDOWN)
        self.expect("sampler-cost", processes(1.03, card()), "1.0300", FAIL=SLOWDOWN)
        self.expect("sampler-cost", processes(1, report()), "took no sample", FAIL=[""])


class Cards(MachineTest):
    def watched(self, sm=97, tensor=70, **others):
        self.pids = "4321"
        figures = {"busy_pct": 99, "sm_active_pct": sm, "tensor_active_pct": tensor, "shared": True}
        figures.update(power_w=690, power_limit_w=700, energy_j=3450, sampled_ns=5e9)
        figures.update(memory_peak_bytes=900 * MIB, temperature_c=50, sm_clock_mhz=1980)
        return [Script(pace=[UPLOAD_BYTES / 50e9]), Script(card(**{**figures, **others}))]

    def test_card(self):
        taken = card(ranks=[3], idle=True, shared=True)
        self.expect("card", [Script(taken)], PASS=["uuid", "ranks"], FAIL=["idle", "shared"])
        another = card(uuid="GPU-cccc3333", ranks=[3], idle=False, shared=False)
        self.expect("card", [Script(another)], FAIL=["uuid", "ranks", "idle"], SKIP=["shared"])

    def test_agreeing(self):
        self.sensors, whats = WORKING_SMI, WORK + SENSORS + REST
        self.expect("spin", self.watched(sm=0.8, tensor=0), PASS=whats)
        self.expect("matmul", self.watched(), PASS=[*whats, "tensor share"])
        self.expect("matmul", self.watched(tensor=92), PASS=whats, FAIL=["tensor share"])

    def test_busy_given_as_work_and_other_sensors(self):
        self.sensors, wrong = "90, 600.00, 650.00, 1400, 55, 1700", WORK + SENSORS
        self.expect(
            "spin", self.watched(shared=False), PASS=["busy_pct"], FAIL=[*wrong, "energy_j", "shared"]
        )

    def test_little_work_and_no_sensors(self):
        self.sensors, wrong = ", ".join(["[N/A]"] * 6), [*WORK, "busy_pct"]
        unknown = self.watched(sm=None, tensor=None, busy_pct=60)
        self.expect("matmul", unknown, FAIL=wrong, SKIP=SENSORS, PASS=["shared"])
        little = self.watched(sm=60, tensor=10, busy_pct=60)
        self.expect("matmul", little, FAIL=[*wrong, "tensor share"], SKIP=SENSORS, PASS=["shared"])

    def test_before_hopper(self):
        self.sensors, self.rig.card["major"] = WORKING_SMI, 8
        self.expect("matmul", self.watched(sm=None, tensor=None), PASS=SENSORS + REST, SKIP=WORK)

    def test_pcie(self):
        whats = ["pcie_rx_bytes_per_s", "pcie_tx_bytes_per_s", "copies make the card busy"]
        self.expect("pcie", self.watched(busy_pct=0, **dict(zip(whats, (54e9, 4e9)))), PASS=whats)
        self.expect("pcie", self.watched(busy_pct=99, **dict(zip(whats, (4e9, 54e9)))), FAIL=whats)

    def test_privilege(self):
        what = ["sm_active_pct as uid 65534"]
        self.expect("privilege", self.watched(), PASS=what)
        self.expect("privilege", self.watched(sm=None), FAIL=what)
        self.expect(
            "privilege", self.watched(sm=None, busy_pct=None), "cannot read the card at all", SKIP=[""]
        )
        self.expect("privilege", [Script(), Script(status=125)], "without privilege", SKIP=[""])


class Rules(MachineTest):
    RULES = check_rules.rules()

    def worker(self, measure, names=RULES):
        return [Script(answers=[*({"what": name, "value": measure(self.RULES[name])} for name in names), {}])]

    def test_every_rule_can_pass_and_fail(self):
        self.expect("rules", self.worker(lambda rule: rule.assumed), PASS=self.RULES)
        for change in (2.1, 0.4):
            other = self.worker(
                lambda rule, by=change: rule.assumed * by if rule.factor else not rule.assumed
            )
            self.expect(
                "rules", other, "Correct QUEUE_DEPTH in simcard/", "Correct upload in", FAIL=self.RULES
            )

    def test_what_was_not_measured_does_not_pass(self):
        first, *others = self.RULES
        self.expect("rules", self.worker(lambda _: None, [first]), "log.txt", SKIP=[first], FAIL=others)


class Cases(MachineTest):
    def judge(self, answer, phrase, code=0, stderr="", **wanted):
        """Gives the fixture that was kept, if any."""
        case = dataclasses.replace(
            check_cases.one_card_cases()[0], name="a", answer=answer, later="It is slow"
        )
        found = {"findings": [{"id": "input_bound"}], "job": {"exit": {"code": code}}}

        def run(case, way, tools, _):
            self.assertEqual(tools.job_args, ["--products"])
            return record.Recording(case, way, tools.card, found, stderr, b"fixture")

        check = {"a": partial(check_cases.check_case, case, "user")}
        fixture = self.rig.out / "fixtures/real-card/a.user.jsonl.bz2"
        fixture.unlink(missing_ok=True)
        with patch("record.record", run), patch.dict(gpucheck.CHECKS, check):
            self.expect("a", [], phrase, **wanted)
        return fixture.exists() and fixture.read_text()

    def test_every_recording_is_kept_and_only_a_right_answer_passes(self):
        kept = [
            self.judge({"findings.0.id": "input_bound"}, "found ['input_bound']", PASS=["answer"]),
            self.judge({"findings.0.id": "idle_gpu"}, 'want "idle_gpu"', FAIL=["answer"]),
            self.judge(None, "no answer yet for: It is slow", NOT_JUDGED=["answer"]),
            self.judge(None, "no answer yet", 1, "torch.OutOfMemoryError: ", NOT_JUDGED=["answer"]),
        ]
        self.assertEqual(kept, ["fixture"] * 4)

    def test_a_machine_on_which_root_cannot_become_a_user_is_skipped(self):
        with patch("record.as_nobody", return_value=["/bin/false"]), patch("os.geteuid", return_value=0):
            self.expect("fragments.user", [], "run this part as an ordinary user", SKIP=[""])

    def test_a_job_that_crashed_fails_even_with_no_answer(self):
        for code in (1, None):
            self.assertFalse(self.judge(None, "the job crashed", code, "ImportError: ", FAIL=[""]))
