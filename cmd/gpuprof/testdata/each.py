"""each.py SCRIPT JOB...: imports PyTorch once, which is most of a short job's cost, and forks to run each job.

A job is the script's arguments, after any NAME=VALUE. This prints each one's pid, and keeps its output in files.
"""

import os
import runpy
import sys

import torch._dynamo  # noqa: F401 - Making an optimizer imports it.

script, *jobs = sys.argv[1:]
for job in jobs:
    if pid := os.fork():
        print(pid, flush=True)
        assert os.waitpid(pid, 0)[1] == 0, job
        continue
    for descriptor, name in (1, "stdout"), (2, "stderr"):
        os.dup2(os.open(f"{os.getpid()}.{name}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.update(word.split("=") for word in job.split() if "=" in word)
    sys.argv = [script, *(word for word in job.split() if "=" not in word)]
    runpy.run_path(script, run_name="__main__")
    break
