"""gpuprof's hook. This part runs in every Python of the job, so it only waits for imports."""

from __future__ import annotations

import sys

from . import settings

TYPE_CHECKING = False  # Importing typing would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_LIGHTNING = (
    "trainer.connectors.logger_connector.logger_connector",
    "trainer.connectors.logger_connector.result",
)
_LOGGERS = [
    "torch.utils.tensorboard.writer",
    "tensorboardX.writer",
    "wandb.sdk.wandb_run",
    "mlflow.tracking.client",
    "transformers.trainer_callback",
    *(
        f"{top}.{rest}"
        for top in ("lightning.pytorch", "pytorch_lightning")
        for rest in (*_LIGHTNING, "loops.fit_loop")
    ),
]

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Runs action once the module has run, and before its importer can take names from it."""
    if name in sys.modules:
        attempt(action, sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(action)


def attempt(action: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        action(module)
    except Exception:  # noqa: BLE001, S110 (the report says that no marks came)
        pass


class _Loader:
    """Stands in for a module's loader until the module starts to run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        for action in _waiting.get(self._spec.name, ()):
            attempt(action, sys.modules.get(self._spec.name, module))


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another tool's finder may ask this one in turn.
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)
        try:
            for finder in sys.meta_path:
                spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)
                    return spec  # type: ignore[no-any-return]
            return None
        finally:
            self._asking.discard(name)


def _mark_torch(torch: ModuleType) -> None:
    from . import pytorch

    pytorch.mark(torch)


def _mark_jax(jax: ModuleType) -> None:
    from . import jaxloop

    jaxloop.mark(jax)


def _follow_logger(module: ModuleType) -> None:
    from . import scalars

    scalars.follow(module)


def _introduce(_: ModuleType) -> None:
    from . import ring

    ring.introduce()


def start(directory: str) -> None:
    """In a run inside a run, this is called again with the outer hook's directory."""
    from . import environment

    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        environment.hook_children()
        _mark()
    environment.restore(directory)


def _mark() -> None:
    after_import("torch", _mark_torch)
    if settings.MARKS_TORCH:
        # This comes early in PyTorch's import, so the recorder is ready before the first mark.
        after_import("torch.version", _introduce)
        after_import("jax", _mark_jax)
        for logger in _LOGGERS:
            after_import(logger, _follow_logger)
    if settings.PHASES:
        from . import functions

        functions.mark(settings.PHASES)
