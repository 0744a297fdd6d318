"""Checks of what the sampler reads from a card."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import mean

from check_rules import Rule, hold, number
from plan import MIB, UPLOAD_BYTES, Json
from rig import RANK, Process, Rig
from verdicts import Result, Skip, judge, near, same, show

WATCH_S, NOBODY = 6.0, 65534

# nvidia-smi's field: the report's key, its units in one of nvidia-smi's, and a tolerance as (amount, share).
SENSORS = {
    "utilization.gpu": ("busy_pct", 1, (5, 0.0)),
    "power.draw": ("power_w", 1, (0, 0.1)),
    "enforced.power.limit": ("power_limit_w", 1, (1, 0.0)),
    "memory.used": ("memory_peak_bytes", MIB, (64 * MIB, 0.0)),
    "temperature.gpu": ("temperature_c", 1, (3, 0.0)),
    "clocks.sm": ("sm_clock_mhz", 1, (0, 0.1)),
}


def sharing(gpu: Json, others: list[str]) -> Result:
    if gpu.get("shared") is None:
        return Result("SKIP", "shared", f"gpuprof could not tell. {gpu['why']}")
    return same("shared", gpu["shared"], f"nvidia-smi's other pids {others} mean", bool(others))


def check_card(rig: Rig) -> Iterator[Result]:
    """Proves that gpuprof finds the job's card and its processes there unaided, even in a container."""
    others = rig.pids()
    worker = rig.worker("spin", [])
    worker.answer()
    worker.send(sys.maxsize)
    time.sleep(WATCH_S)
    rig.save("processes", "nvidia-smi", "--query-compute-apps=gpu_uuid,pid", "--format=csv")
    report = worker.report()
    gpu = rig.gpu(report)
    yield same("uuid", [card["uuid"] for card in report["gpus"]], "PyTorch", [rig.card["uuid"]])
    yield same("ranks", gpu.get("ranks"), "RANK", [RANK])
    yield same("idle", gpu.get("idle"), "a spinning card", False)
    yield sharing(gpu, others)


def watch(rig: Rig, name: str) -> tuple[Json, dict[str, list[float]], list[float]]:
    """Watches a load. Returns gpuprof's figures, nvidia-smi's samples and the load's step times."""
    load = rig.load(name)
    watcher = Process(rig, "watcher", ["sleep", str(WATCH_S)], rig.watch_flags())
    samples: dict[str, list[float]] = {field: [] for field in SENSORS}
    while watcher.popen.poll() is None:
        for field, value in zip(SENSORS, rig.smi("--query-gpu=" + ",".join(SENSORS)).split(",")):
            with suppress(ValueError):  # [N/A]
                samples[field].append(float(value))
        time.sleep(0.2)
    (watcher.dir / "nvidia-smi.json").write_text(json.dumps(samples))
    gpu = {**rig.gpu(watcher.report()), "pids": rig.pids()}
    rig.save("dmon", "nvidia-smi", "dmon", "-c", "2", "-s", "ut", "--gpm-metrics", "2,3,5,10,20,21")
    load.stop()
    seconds = load.answer()["seconds"]
    load.finish()
    return gpu, samples, seconds


def work_figure(rig: Rig, gpu: Json, key: str, low: float, high: float) -> Result:
    if gpu.get(key) is None and key != "busy_pct" and rig.card["major"] < 9:
        return Result("SKIP", key, f"the card is older than Hopper. {gpu['why']}")
    return judge(key, gpu.get(key), low, high, f"this load should give {low} to {high}", gpu["why"])


def check_load(name: str, ranges: dict[str, tuple[int, int]], rig: Rig) -> Iterator[Result]:
    """Proves that each sensor has the right source and unit, and that the load gives figures in these ranges."""
    gpu, samples, _ = watch(rig, name)
    yield work_figure(rig, gpu, "busy_pct", 90, 100)
    yield from (work_figure(rig, gpu, key, *bounds) for key, bounds in ranges.items())
    if name == "matmul" and gpu.get("sm_active_pct") and gpu.get("tensor_active_pct") is not None:
        assumed = number("libcuda/timeline.cc", "TENSOR_SHARE", 1.2)
        yield hold("tensor share", gpu["tensor_active_pct"] / gpu["sm_active_pct"], assumed)
    for field, (key, unit, (amount, share)) in SENSORS.items():
        if not samples[field]:
            detail = f"gpuprof {gpu.get(key)}, nvidia-smi has none. {rig.smi_error}"
            yield Result("SKIP", field, detail.strip())
            continue
        want = unit * (max(samples[field]) if "peak" in key else mean(samples[field]))
        yield near(field, gpu.get(key), "nvidia-smi", want, amount + share * want, gpu["why"])
        if key == "power_w":
            joules = want * (gpu.get("sampled_ns") or WATCH_S * 1e9) / 1e9
            yield near(
                "energy_j", gpu.get("energy_j"), "that power x time", joules, share * joules, gpu["why"]
            )
    if gpu["pids"]:  # The load is no part of the watcher's job.
        yield sharing(gpu, gpu["pids"])


def check_spin(rig: Rig) -> Iterator[Result]:
    """Proves that busy is not work, with one thread on one SM."""
    ranges = {"sm_active_pct": (0, 5), "tensor_active_pct": (0, 1)}
    if rig.simulated:
        yield from (Result("SKIP", key, "the simulated card takes a spin for work") for key in ranges)
    yield from check_load("spin", {} if rig.simulated else ranges, rig)


def check_matmul(rig: Rig) -> Iterator[Result]:
    """Proves that work is seen, with a large bf16 product."""
    return check_load("matmul", {"sm_active_pct": (80, 100), "tensor_active_pct": (40, 100)}, rig)


def check_pcie(rig: Rig) -> Iterator[Result]:
    """Proves that PCIe throughput has the right unit and direction."""
    gpu, _, seconds = watch(rig, "upload")
    busy = gpu.get("busy_pct")
    assumed = Rule(False, "book_usage in simcard/libcuda/timeline.cc")
    yield hold("copies make the card busy", None if busy is None else busy > 50, assumed)
    if rig.simulated:
        raise Skip("the simulated card counts no PCIe traffic")
    rate = UPLOAD_BYTES / mean(seconds)
    # The link also carries packet headers, and read requests the other way.
    for key, low, high in (("pcie_rx_bytes_per_s", 0.85, 1.35), ("pcie_tx_bytes_per_s", 0, 0.5)):
        against = f"{low} to {high} times the {show(rate)} copied in"
        yield judge(key, gpu.get(key), low * rate, high * rate, against, gpu["why"])


def check_privilege(rig: Rig) -> Iterator[Result]:
    """Proves that the work figures need no privilege."""
    load = rig.load("matmul")
    # Another user may be unable to reach the checkout.
    home = Path(rig.cleanup.enter_context(tempfile.TemporaryDirectory()))
    binary = shutil.copyfile(rig.gpuprof, home / "gpuprof")
    binary.chmod(0o755)
    user: Json = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    argv = [str(binary), "run", "-o", "run", *rig.watch_flags(), "--", "sleep", str(WATCH_S / 2)]
    try:
        os.chown(home, user.get("user", -1), -1)
        watcher = Process(rig, "watcher", argv, cwd=home, **user)
        if user and watcher.popen.wait() == 125:  # gpuprof refuses a card that this user cannot see.
            watcher.fail()
    except OSError as error:
        raise Skip(f"cannot watch the card without privilege: {error}") from error
    gpu = rig.gpu(watcher.report(home / "run"))
    shutil.copytree(home / "run", watcher.dir / "run")
    load.finish()
    if user and gpu.get("busy_pct") is None:
        raise Skip(f"uid {NOBODY} cannot read the card at all. {gpu['why']}")
    result = work_figure(rig, gpu, "sm_active_pct", 80, 100)
    yield result._replace(what=f"sm_active_pct as uid {user.get('user', os.geteuid())}")
