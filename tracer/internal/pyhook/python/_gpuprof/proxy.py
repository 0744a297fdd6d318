"""Stands in for a function that is no plain one, such as functools.cache or partial makes, while it is marked."""

from __future__ import annotations

import copy
import operator
from types import MethodType

from . import after_import, contain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Everything else is the real object's, its __class__ and __dict__ too.
_OWN = frozenset(("__call__", "__copy__", "__deepcopy__", "__reduce_ex__"))


def _real(proxy: Any) -> Any:
    return object.__getattribute__(proxy, "real")


class Proxy:
    """Its own state is in slots, since functools.wraps would copy a dictionary's onto another function."""

    __slots__ = ("__dict__", "__weakref__", "mark", "marked", "real")

    def __init__(self, real: Any, mark: Callable[[Any], Any]) -> None:
        for name, value in (("real", real), ("mark", mark), ("marked", mark(real))):
            object.__setattr__(self, name, value)
        # torch.compile reads attributes straight from the dictionary.
        if type(getattr(real, "__dict__", None)) is dict:
            object.__setattr__(self, "__dict__", real.__dict__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return object.__getattribute__(self, "marked")(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name in _OWN else getattr(_real(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_real(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_real(self), name)

    def __dir__(self) -> list[str]:
        return dir(_real(self))

    def __repr__(self) -> str:
        return repr(_real(self))

    def __eq__(self, other: object) -> bool:
        return other is self or bool(_real(self) == other)

    def __hash__(self) -> int:
        return hash(_real(self))

    def __copy__(self) -> Any:
        made = copy.copy(_real(self))
        return self if made is _real(self) else made

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        made = copy.deepcopy(_real(self), memo)
        return self if made is _real(self) else made

    def __reduce_ex__(self, protocol: Any) -> Any:
        """What is saved by name is found again here. Anything else is saved as the real object."""
        how = _real(self).__reduce_ex__(protocol)
        return how if isinstance(how, str) else (operator.getitem, ([_real(self)], 0))


class _BindingProxy(Proxy):
    __slots__ = ()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bound = _real(self).__get__(instance, owner)
        if bound is _real(self):
            return self
        if type(bound) is MethodType and bound.__func__ is _real(self):
            return MethodType(self, bound.__self__)
        try:
            # It binds in a way of its own, as wrapt's decorators do.
            return proxy_for(bound, object.__getattribute__(self, "mark"))
        except Exception as error:  # noqa: BLE001
            contain(error)
        return bound


def proxy_for(real: Any, mark: Callable[[Any], Any]) -> Proxy:
    """mark gives a function that marks the calls of another."""
    return (_BindingProxy if hasattr(type(real), "__get__") else Proxy)(real, mark)


def _teach_dill(dill: Any) -> None:
    """It goes by an object's exact type, and saves by value some that pickle saves by name."""
    for kind in (Proxy, _BindingProxy):
        dill.register(kind)(lambda pickler, proxy: pickler.save(_real(proxy)))


after_import("dill", _teach_dill)
