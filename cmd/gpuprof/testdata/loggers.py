"""Logs a falling loss, under each logger's name, through those that the arguments name."""

import os
import sys

from marks import phase

os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_TRACKING_URI="mlruns")


def tensorboard():
    import torch
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter("logs")
    return lambda name, value, step: writer.add_scalar(name, torch.tensor(value), step, new_style=step % 2)


def tensorboardx():
    from tensorboardX import SummaryWriter

    return SummaryWriter("logs").add_scalar


def wandb():
    import wandb

    wandb.init()
    return lambda name, value, step: wandb.log({name: value, "note": "text", "done": False}, step=step)


def mlflow():
    import mlflow

    def log(name, value, step):
        mlflow.log_metric(name, value, step) if step % 2 else mlflow.log_metrics({name: value}, step)

    return log


loggers = {name: globals()[name]() for name in sys.argv[1:]}
for step in range(8):
    with phase("step"):
        for name, log in loggers.items():
            log(f"{name}/loss", 8.0 - step, step)
