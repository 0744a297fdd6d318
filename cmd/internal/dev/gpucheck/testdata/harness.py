"""Runs gpucheck.py's harness in less time, on stand-in workers.

The check that STUCK names gets a short time limit, and the one that LATE names starts after the deadline.
"""

import os
import sys
from pathlib import Path

import plan

plan.STEPS = 20

import rig as rigging

rigging.SETTLE_S = 0

import check_captures
import check_cards
import gpucheck


def attempt(rig, check, deadline, real=gpucheck.attempt, limit=gpucheck.CHECK_LIMIT_S):
    gpucheck.CHECK_LIMIT_S = 2 if rig.check == os.environ.get("STUCK") else limit
    return real(rig, check, 0 if rig.check == os.environ.get("LATE") else deadline)


rigging.WORKER = [sys.executable, str(Path(__file__).absolute().with_name("worker.py")), "--standin"]
check_captures.ROUNDS = 2  # Each starts PyTorch twice.
check_cards.WATCH_S, gpucheck.attempt = 1.5, attempt
sys.exit(gpucheck.main())
