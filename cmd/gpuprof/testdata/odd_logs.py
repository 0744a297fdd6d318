"""Logs a loss beside objects that raise, or change, when they are asked for an attribute."""

import collections
import os
import sys

from marks import phase

os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")


class Strict(dict):
    __getattr__ = dict.__getitem__


class Growing(collections.defaultdict):
    __getattr__ = dict.__getitem__


def wandb():
    import wandb

    wandb.init()
    return wandb.log


def trainer():
    from transformers.trainer_callback import CallbackHandler, DefaultFlowCallback, TrainerControl

    handler = CallbackHandler([DefaultFlowCallback], None, None, None, None)
    return lambda logs: handler.on_log(None, None, TrainerControl(), logs)


log, growing = globals()[sys.argv[1]](), Growing(dict, a=1)
with phase("step"):
    log({"train": Strict(loss=1.0), "other": growing, "loss": 0.5})
assert "device" not in growing and "ndim" not in growing
