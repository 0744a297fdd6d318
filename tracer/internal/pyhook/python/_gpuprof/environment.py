"""Shows the job its own PYTHONPATH, and still gives its children the hook's.

The hook's entry is spelt in one of three ways, which says what it replaced. So a
script's `PYTHONPATH=$PYTHONPATH:/x` can be put back as it would have come out.
"""

from __future__ import annotations

import os
import sys

from . import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_NAME = "PYTHONPATH"
# Endings of the entry, where the variable was unset or empty. With neither, the job's value follows it.
_UNSET, _EMPTY = "/", "/."
_HOOK = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def _without(hook: str, value: str) -> str | None:
    if value == hook + _UNSET:
        return None
    stand_ins = (hook + _UNSET, hook + _EMPTY)
    return ":".join("" if entry in stand_ins else entry for entry in value.split(":") if entry != hook)


def _with_hook(value: str | None) -> str:
    if not value:
        return _HOOK + (_UNSET if value is None else _EMPTY)
    return value if _HOOK in value else f"{_HOOK}:{value}"


def restore(hook: str) -> None:
    """Takes out this hook's directory or, in a run inside a run, the outer one's."""
    value = os.environ.get(_NAME, "")
    if hook not in value:
        return
    own = _without(hook, value)
    # An empty entry means the working directory.
    if own and (hook + _UNSET in value or hook + _EMPTY in value) and hook in sys.path:
        sys.path[sys.path.index(hook)] = os.getcwd()
        sys.path[:] = dict.fromkeys(sys.path)
    if own is None:
        del os.environ[_NAME]
    else:
        os.environ[_NAME] = own


def _for_child(env: Mapping[Any, Any], program: Any) -> Mapping[Any, Any]:
    """An environment that the job made from nothing is left so, unless it is for a Python."""
    try:
        names = {os.fsdecode(name): name for name in env}
        if "GPUPROF_MARKS" not in names and not os.path.basename(os.fsdecode(program)).startswith("python"):
            return env
        name = names.get(_NAME, _NAME)
        return {**env, name: _with_hook(os.fsdecode(env[name]) if name in env else None)}
    except (TypeError, ValueError):
        return env  # The real function has its own words for that.


def _replace(owner: Any, name: str, replacement: Any) -> None:
    real = getattr(owner, name)
    for attribute in ("__name__", "__qualname__", "__doc__"):
        setattr(replacement, attribute, getattr(real, attribute))
    replacement.__module__, replacement.__wrapped__ = getattr(owner, "__module__", "os"), real
    if real in os.supports_fd:
        os.supports_fd.add(replacement)
    setattr(owner, name, replacement)


def _hook_starter(real: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that takes a program, its arguments and its environment."""

    def start(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 2 and args[2] is not None:
            args = (*args[:2], _for_child(args[2], args[0]), *args[3:])
        elif "env" in kwargs:
            kwargs["env"] = _for_child(kwargs["env"], args[0] if args else kwargs.get("path"))
        return real(*args, **kwargs)

    return start


def _hook_subprocess(subprocess: Any) -> None:
    real = subprocess.Popen._execute_child
    at = real.__code__.co_varnames.index("env")

    def execute_child(*args: Any, **kwargs: Any) -> Any:
        if len(args) > at and args[at] is not None:
            command, executable = args[1:3]
            program = command[0] if isinstance(command, (list, tuple)) and command else command
            args = (*args[:at], _for_child(args[at], executable or program), *args[at + 1 :])
        return real(*args, **kwargs)

    _replace(subprocess.Popen, "_execute_child", execute_child)


def hook_children() -> None:
    """The process's real environment, which children inherit, keeps the entry that os.environ lacks."""
    real_put, real_unset = os.putenv, os.unsetenv

    def putenv(name: Any, value: Any, /) -> None:
        real_put(name, value)
        if os.fsdecode(name) == _NAME:
            real_put(name, _with_hook(os.fsdecode(value)))

    def unsetenv(name: Any, /) -> None:
        real_unset(name)
        if os.fsdecode(name) == _NAME:
            real_put(name, _with_hook(None))

    _replace(os, "putenv", putenv)
    _replace(os, "unsetenv", unsetenv)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        _replace(os, name, _hook_starter(getattr(os, name)))
    after_import("subprocess", _hook_subprocess)
