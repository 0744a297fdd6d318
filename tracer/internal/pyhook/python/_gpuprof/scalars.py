"""Passes on the numbers that a job already logs, and how many steps its framework means to take.

Each is taken where its logger has made a plain number of it, so none makes the host wait for the card.
"""

from __future__ import annotations

from itertools import islice
from time import monotonic_ns
from types import ModuleType
from typing import Any

from . import pipe
from .guard import on_return

_MAX_AT_ONCE = 64
# A framework hands the same values to several loggers.
_REPEAT_NS = 2_000_000

_recent: dict[str, tuple[float, int]] = {}


def _number(value: Any) -> float | None:
    """Goes by the value's type alone, since an object of the job's may do anything when asked for an attribute."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    if package == "numpy":
        is_at_hand = hasattr(kind, "ndim")
    elif package == "torch" and kind.__name__ in ("Tensor", "Parameter"):
        is_at_hand = value.device.type == "cpu"
    elif package in ("jax", "jaxlib") and kind.__name__ == "ArrayImpl":
        is_at_hand = not value.is_deleted() and value.is_ready()
    else:
        is_at_hand = False
    return _plain_number(value.item() if is_at_hand and value.ndim == 0 else value)


def _plain_number(value: Any) -> float | None:
    kind = type(value)
    if issubclass(kind, float):
        return float.__float__(value)
    is_whole = issubclass(kind, int) and kind is not bool
    return int.__float__(value) if is_whole and int.bit_length(value) < 1024 else None


def _send(name: Any, logged: Any) -> None:
    value = _number(logged)
    if value is None or not issubclass(type(name), str):
        return
    name, now = " ".join(str.split(name))[:63], monotonic_ns()
    last, at = _recent.get(name, (None, 0))
    if len(_recent) > 4096:
        _recent.clear()
    _recent[name] = value, now
    if name and (last != value or now - at > _REPEAT_NS):
        pipe.send(f"value {name} {value!r}")


def _send_all(values: Any) -> None:
    if issubclass(type(values), dict):
        for name, value in list(islice(dict.items(values), _MAX_AT_ONCE)):
            _send(name, value)


def _send_total(steps: Any) -> None:
    if isinstance(steps, (int, float)) and 0 < steps < 1e15:
        pipe.send(f"total {int(steps)}")


def tensorboard(writer: Any) -> None:
    def take(_: Any, self: Any, summary: Any, *args: Any, **kwargs: Any) -> None:
        for value in summary.value:
            if value.HasField("simple_value"):
                _send(value.tag, value.simple_value)
            elif value.metadata.plugin_data.plugin_name == "scalars" and len(value.tensor.float_val) == 1:
                _send(value.tag, value.tensor.float_val[0])

    on_return(writer.FileWriter, "add_summary", take)


def wandb(run: Any) -> None:
    on_return(run.Run, "log", lambda _, self, data, *args, **kwargs: _send_all(data))


def mlflow(client: Any) -> None:
    def take_batch(_: Any, self: Any, run_id: Any, metrics: Any = (), *args: Any, **kwargs: Any) -> None:
        _send_all({metric.key: metric.value for metric in metrics})

    on_return(
        client.MlflowClient, "log_metric", lambda _, self, run_id, key, value, *a, **k: _send(key, value)
    )
    on_return(client.MlflowClient, "log_batch", take_batch)


def lightning_scalars(module: ModuleType) -> None:
    on_return(module, "convert_tensors_to_scalars", lambda scalars, *args, **kwargs: _send_all(scalars))


def lightning_total(fit_loop: Any) -> None:
    def take(_: Any, loop: Any) -> None:
        trainer, totals = loop.trainer, []
        if trainer.max_steps > 0:
            totals.append(trainer.max_steps)
        if (trainer.max_epochs or 0) > 0 and trainer.num_training_batches != float("inf"):
            totals.append(
                -(-trainer.num_training_batches // trainer.accumulate_grad_batches) * trainer.max_epochs
            )
        _send_total(min(totals, default=0))

    on_return(fit_loop._FitLoop, "on_run_start", take)


def transformers(callbacks: Any) -> None:
    handler = callbacks.CallbackHandler
    on_return(handler, "on_log", lambda _, self, args, state, control, logs, **kwargs: _send_all(logs))
    on_return(
        handler,
        "on_train_begin",
        lambda _, self, args, state, *a, **k: _send_total(state.max_steps - state.global_step),
    )
