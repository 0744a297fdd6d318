"""What the workloads do, which the checks hold the figures to."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

WARMUP, STEPS, GRAPH_KERNELS, SPIN_CYCLES = 3, 100, 10, 40_000_000
MIB = 1 << 20
COPY_BYTES, REDUCE_BYTES, UPLOAD_BYTES = (MIB, 2 * MIB, 4 * MIB), 4 * MIB, 256 * MIB
