"""What to mark. gpuprof writes this file anew for each job."""

MARKS_TORCH: bool = False
# Each is a phase, a module and a function.
PHASES: list[list[str]] = []
