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
        from .dynamo import hide
        from .pipe import send
        from .wrappers import FirstCall, as_phase

        owner: Any = module
        *classes, name = self.path
        for part in classes:
            owner = getattr(owner, part)
        # A class's own dictionary tells a static method from the function that it gives out.
        bases = [base for base in getattr(owner, "__mro__", ()) if name in vars(base)]
        stored = vars(bases[0])[name] if bases else getattr(owner, name)
        binds = isinstance(stored, (staticmethod, classmethod))
        function = stored.__func__ if binds else stored
        if isinstance(function, _Placeholder) or not callable(function):
            return
        if why := _refusal(function):
            send(f"refused {self.number} {why}")
            return
        phase = self

        class Called(FirstCall):
            def __call__(self) -> bool:
                if phase.name and _is_loader_worker():
                    send(f"worker {phase.number}")
                    return False
                send(f"called {phase.number}")
                # After step = jax.jit(step), this call is the tracing, and the rest will pass this wrapper by.
                current = vars(owner).get(name, marked)
                if classes or current is marked or not callable(current) or _refusal(current):
                    return True
                attempt(phase.mark_in, module)
                return False

        hide(Called.__call__, _Phase.mark_in, _refusal, _is_loader_worker, MarkedObject.__call__)
        marked: Any = as_phase(function, self.name or self.range, Called())
        if not isinstance(function, type(attempt)):
            marked = MarkedObject(function, marked)
        setattr(owner, name, type(stored)(marked) if binds else marked)
        # A spawned child runs the script in a module that it then copies.
        namespace = getattr(function, "__globals__", {})
        if not classes and namespace.get(name) is function:
            namespace[name] = marked


def _is_loader_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None


def _refusal(function: Any) -> str:
    import functools

    if getattr(getattr(function, "__code__", None), "co_flags", 0) & _IS_ASYNCHRONOUS:
        return "it is asynchronous, so its calls overlap"
    plain = isinstance(function, (type(attempt), type(len), functools.partial))
    if isinstance(function, type) or not (plain or hasattr(function, "__wrapped__")):
        return "it is a class or an object, and no function"
    return ""


class MarkedObject:
    """A function that is no plain one, such as jax.jit makes, with its attributes kept."""

    def __init__(self, real: Any, marked: Any) -> None:
        vars(self).update(
            _real=real, _marked=marked, __module__=getattr(real, "__module__", None), __doc__=real.__doc__
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._marked(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(self._real, "__get__")
        from types import MethodType

        return MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        import operator

        how = self._real.__reduce_ex__(protocol)
        return how if isinstance(how, str) else (operator.getitem, ([self._real], 0))


class _Placeholder:
    """Holds a name in __main__ until the script defines it.

    A script's loop runs before the script has finished, so there is no moment after its import.
    But the definition drops this object, which then marks what has replaced it.
    """

    def __init__(self, name: str, phases: list[_Phase]) -> None:
        self._name, self._phases = name, phases

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(builtins, self._name):
            raise NameError(f"name {self._name!r} is not defined")
        return getattr(builtins, self._name)(*args, **kwargs)

    def __del__(self, finalizing: Any = sys.is_finalizing) -> None:
        if not finalizing():
            _mark_main(self._phases)


def _mark_main(phases: list[_Phase]) -> None:
    for phase in phases:
        attempt(phase.mark_in, sys.modules["__main__"])


def _follow_spawn(spawn: Any, phases: list[_Phase]) -> None:
    prepare = spawn.prepare

    def prepare_and_mark(data: Any) -> None:
        main = sys.modules["__main__"]
        prepare(data)
        if sys.modules["__main__"] is not main:
            _mark_main(phases)

    spawn.prepare = prepare_and_mark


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
