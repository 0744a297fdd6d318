"""Importing this has a job time its own phases, as docs/steps.md defines them, with its framework's work in them."""

import functools
import time

import torch
from clock import note
from plant import SlowSGD
from torch.utils.data.dataloader import _BaseDataLoaderIter

# The calls of the step so far, as (began, ended), and when the step before it ended.
fetches, passes = [], []
previous_end = None


def after_each_call(owner, name, then):
    function = getattr(owner, name)

    @functools.wraps(function)
    def timing(*args, **kwargs):
        began = time.monotonic()
        try:
            return function(*args, **kwargs)
        finally:
            then((began, time.monotonic()))

    setattr(owner, name, timing)


def end_step(update):
    global previous_end
    began, ended = update
    first_fetch, last_pass = fetches[0][0], passes[-1][1]
    data, backward = (sum(end - start for start, end in calls) for calls in (fetches, passes))
    forward = last_pass - first_fetch - data - backward
    # Lightning runs the last pass inside the update, as its closure.
    optimizer = ended - max(began, last_pass)
    other = ended - (previous_end or first_fetch) - data - forward - backward - optimizer
    note(data=data, forward=forward, backward=backward, optimizer=optimizer, other=other)
    fetches.clear()
    passes.clear()
    previous_end = ended


after_each_call(_BaseDataLoaderIter, "__next__", fetches.append)
after_each_call(torch.autograd, "backward", passes.append)
after_each_call(SlowSGD, "step", end_step)
