"""What to mark. gpuprof writes this module anew for each job."""

# The job's private directory, which has the pipe, the plans for captures and their traces.
DIRECTORY: str = ""
MARKS_TORCH: bool = False
# The probes mark these where they can, since they also see those that C++ writes.
MARKS_ARCHIVES: bool = False
# This is --device-timing.
TIMES_DEVICE: bool = False
# Each is a phase, which is empty for a named range, a module and a function.
PHASES: list[list[str]] = []
