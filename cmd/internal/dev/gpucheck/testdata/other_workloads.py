"""Takes a step of each workload that is named, in one process, and prints how much work it gave the card."""

import os
import sys
from pathlib import Path

import workloads

timeline = Path(os.environ["SIMCARD_DIR"], f"timeline-{os.getpid()}")
for name in sys.argv[1:]:
    step = workloads.WORKLOADS[name]()
    before = timeline.read_text().count("\n") if timeline.exists() else 0
    step()
    print(name, timeline.read_text().count("\n") - before)
