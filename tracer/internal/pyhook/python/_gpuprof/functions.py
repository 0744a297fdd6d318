"""Marks the functions that --phase and --range name."""

from __future__ import annotations

import builtins
import sys

from . import after_import, attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_IS_ASYNCHRONOUS = 0x80 | 0x200
_MAX_NAME_BYTES = 63


class _Phase:
    """One with no name is a named range."""

    def __init__(self, number: int, name: str, module: str, function: str) -> None:
        self.number, self.name, self.path = number, name, function.split(".")
        self.range = f"{module}:{function}"
        # Of a long one, the module's start is what goes.
        if len(self.range.encode()) > _MAX_NAME_BYTES:
            self.range = f"{module.rpartition('.')[2][: _MAX_NAME_BYTES // 3]}:{function}"

    def mark_in(self, module: ModuleType) -> None:
        from .guard import watch_calls
        from .pipe import send
        from .proxy import proxy_for
        from .wrappers import marked, phase_marks, range_marks

        owner: Any = module
        *classes, name = self.path
        for part in classes:
            owner = getattr(owner, part, None)
        # A class's own dictionary tells a static method from the function that it gives out.
        bases = [base for base in getattr(owner, "__mro__", ()) if name in vars(base)]
        stored = vars(bases[0])[name] if bases else getattr(owner, name, None)
        binds = isinstance(stored, (staticmethod, classmethod))
        function = stored.__func__ if binds else stored  # type: ignore[union-attr]
        if isinstance(function, _Placeholder) or not callable(function):
            return
        if why := _refusal(function):
            send(f"refused {self.number} {why}")
            return
        begin, end = phase_marks(self.name) if self.name else range_marks(self.range)
        replacement: Any = function
        is_first = is_wanted = True
        is_told = False

        def before(args: Any, kwargs: Any) -> Any:
            nonlocal is_first, is_told, is_wanted
            if not is_told:
                # A full pipe, or an exception from a signal handler, leaves this to the next call.
                is_told = send(f"{'worker' if self._is_in_worker() else 'called'} {self.number}")
            if not is_wanted:
                return None
            if is_first:
                is_first = False
                current = replacement if classes else vars(module).get(name, replacement)
                is_wanted = self._is_wanted(module, None if current is replacement else current)
            return begin(args, kwargs)

        if type(function).__module__.startswith("jaxlib") and watch_calls(function, before, end):
            return
        if type(function) is type(attempt):
            replacement = marked(function, before, end)
        else:
            replacement = proxy_for(function, lambda real: marked(real, before, end))
        setattr(owner, name, type(stored)(replacement) if binds else replacement)  # type: ignore[misc]
        # A spawned child runs the script in a module that it then copies.
        namespace = getattr(function, "__globals__", {})
        if not classes and namespace.get(name) is function:
            namespace[name] = replacement

    def _is_wanted(self, module: ModuleType, successor: Any) -> bool:
        """Says whether to mark the calls after the first. successor has taken the function's name, if any has."""
        if self._is_in_worker():
            return False
        if not callable(successor) or _refusal(successor):
            return True
        # After step = jax.jit(step), this call is the tracing, and the rest will pass this wrapper by.
        self.mark_in(module)
        return False

    def _is_in_worker(self) -> bool:
        """A loader's worker has ranges, but no phases."""
        worker = getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)
        return bool(self.name) and worker is not None


def _refusal(function: Any) -> str:
    import functools

    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _IS_ASYNCHRONOUS:
        return "it is asynchronous, so its calls overlap"
    plain = isinstance(function, (type(attempt), type(len), functools.partial))
    if isinstance(function, type) or not (plain or hasattr(function, "__wrapped__")):
        return "it is a class or an object, and no function"
    return ""


class _Placeholder:
    """Holds a name in __main__ until the script defines it.

    A script's loop runs before the script has finished, so there is no moment after its import.
    But the definition drops this object, which then marks what has replaced it.
    """

    def __init__(self, name: str, phases: list[_Phase]) -> None:
        self._name, self._phases = name, phases

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(builtins, self._name):
            raise NameError(f"name {self._name!r} is not defined")
        return getattr(builtins, self._name)(*args, **kwargs)

    def __del__(self, finalizing: Any = sys.is_finalizing) -> None:
        if not finalizing():
            attempt(_mark_main, self._phases)


def _mark_main(phases: list[_Phase]) -> None:
    for phase in phases:
        attempt(phase.mark_in, sys.modules["__main__"])


def _follow_spawn(spawn: Any, phases: list[_Phase]) -> None:
    from .guard import wrap

    def after(main_before: ModuleType, result: Any) -> None:
        if sys.modules["__main__"] is not main_before:
            _mark_main(phases)

    wrap(spawn, "prepare", lambda args, kwargs: sys.modules["__main__"], after)


def mark(wanted: list[list[str]]) -> None:
    in_main: list[_Phase] = []
    for number, (name, module, function) in enumerate(wanted):
        phase = _Phase(number, name, module, function)
        if module == "__main__":
            in_main.append(phase)
        else:
            after_import(module, phase.mark_in)
    for name in {phase.path[0] for phase in in_main}:
        vars(sys.modules["__main__"])[name] = _Placeholder(
            name, [phase for phase in in_main if phase.path[0] == name]
        )
    if in_main:
        after_import("multiprocessing.spawn", lambda spawn: _follow_spawn(spawn, in_main))
