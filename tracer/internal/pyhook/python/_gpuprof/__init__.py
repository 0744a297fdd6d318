"""gpuprof's hook. This part runs in every Python of the job, so it only waits for imports.

It imports nothing that Python has not already loaded, not even __future__, so its annotations are quoted.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

    # These are the preloaded library's.
    watch: Callable[..., bool]
    next_sequence: Callable[[int], int]
    share_ring: Callable[[int, int], None]
    time_cuda_calls: Callable[..., bool]

# No file has this name. It is how the hook's frames are known in a stack.
ROOT = "/gpuprof-hook/_gpuprof/"

# Each framework's adapters: a module to wait for, and the functions of the hook's that are then given that module.
# An adapter is loaded only then, so it may import whatever its framework already has, such as typing.
_ADAPTERS = {
    # This comes early in PyTorch's import, so the recorder is ready before the first mark.
    "torch.version": "ring.introduce_early",
    "torch": "pytorch.mark out_of_memory.watch_torch",
    "jax": "jaxloop.mark out_of_memory.watch_exit",
    "torch.utils.tensorboard.writer": "scalars.tensorboard",
    "tensorboardX.writer": "scalars.tensorboard",
    "wandb.sdk.wandb_run": "scalars.wandb",
    "mlflow.tracking.client": "scalars.mlflow",
    "transformers.trainer_callback": "scalars.transformers",
    **{
        f"{top}.{rest}": adapter
        for top in ("lightning.pytorch", "pytorch_lightning")
        for rest, adapter in (
            ("trainer.connectors.logger_connector.logger_connector", "scalars.lightning_scalars"),
            ("trainer.connectors.logger_connector.result", "scalars.lightning_scalars"),
            ("loops.fit_loop", "scalars.lightning_total"),
        )
    },
}

_waiting: "dict[str, list[Callable[[ModuleType], object]]]" = {}
# Those of the awaited modules whose code has begun to run and not yet finished.
_running: "set[str]" = set()


def contain(error: Exception) -> None:
    """The guard: wherever the job calls into the hook, what the hook raises comes here and goes no further.

    Python runs the job's signal handlers on top of any frame, so what they raise does go on.
    """
    try:
        from . import failures

        if not failures.is_raised_by_job(error):
            failures.tell(error)
            return
    except Exception:  # noqa: BLE001 (nothing may reach the job)
        return
    raise error


def attempt(action: "Callable[..., object]", *args: object) -> None:
    try:
        action(*args)
    except Exception as error:  # noqa: BLE001
        contain(error)


def after_import(name: str, action: "Callable[[ModuleType], object]") -> None:
    """Runs action once the module has run, and before its importer can take names from it."""
    if name in sys.modules and name not in _running:
        attempt(action, sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(action)


class _Loader:
    """Stands in for an awaited module's loader until the module starts to run."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: "ModuleType") -> None:
        attempt(self._step_aside, module)
        try:
            self._real.exec_module(module)
        except BaseException as error:
            _running.discard(self._spec.name)
            BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
            raise
        attempt(self._run_actions, module)

    def _step_aside(self, module: "ModuleType") -> None:
        self._spec.loader = module.__loader__ = self._real
        _running.add(self._spec.name)

    def _run_actions(self, module: "ModuleType") -> None:
        _running.discard(self._spec.name)
        for action in _waiting[self._spec.name]:
            attempt(action, sys.modules.get(self._spec.name, module))


class _Finder:
    """Finds the awaited modules, and loads the hook's own from memory, since a cleaner may empty TMPDIR."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self._sources = sources
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        try:
            if name in self._sources:
                return sys.modules["_frozen_importlib"].ModuleSpec(name, self)  # type: ignore[no-any-return]
            # Another tool's finder may ask this one in turn.
            if name in _waiting and name not in self._asking:
                return self._find_awaited(name, path, target)
        except Exception as error:  # noqa: BLE001
            contain(error)  # If another finder raised it, that one is asked again and raises it to the job.
        return None

    def _find_awaited(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None"
    ) -> "ModuleSpec | None":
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

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        file = f"{ROOT}{module.__name__.partition('.')[2]}.py"
        code = compile(self._sources[module.__name__], file, "exec")
        _hide_from_dynamo(code)
        exec(code, vars(module))  # noqa: S102


def _hide_from_dynamo(module: "CodeType") -> None:
    """After a graph break torch.compile tries to compile every frame that starts, unless told not to."""

    def skip(eval_frame: "ModuleType") -> None:
        codes = [module]
        for code in codes:
            codes.extend(inner for inner in code.co_consts if isinstance(inner, type(module)))
            eval_frame.skip_code(code)

    after_import("torch._dynamo.eval_frame", skip)


def _later(adapter: str) -> "Callable[[ModuleType], object]":
    """An action whose part of the hook is loaded only when it is needed."""
    module, function = adapter.split(".")
    return lambda awaited: getattr(__import__(f"_gpuprof.{module}", fromlist=[function]), function)(awaited)


def start(sources: "dict[str, str]", own_code: "CodeType") -> None:
    sys.meta_path.insert(0, _Finder(sources))
    _hide_from_dynamo(own_code)
    from . import settings

    for module, adapters in _ADAPTERS.items():
        # Where the probes mark PyTorch, the hook still counts its steps, for captures.
        if settings.MARKS_TORCH or module == "torch":
            for adapter in adapters.split():
                after_import(module, _later(adapter))
    if settings.PHASES:
        from . import functions

        functions.mark(settings.PHASES)
