"""Keeps the hook out of torch.compile's sight."""

from __future__ import annotations

from types import CodeType, FunctionType

from . import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def hide(*things: object) -> None:
    """After a graph break Dynamo tries to compile every frame that starts, unless told not to.

    A class stands for its methods.
    """
    members = [
        member
        for thing in things
        for member in (vars(thing).values() if isinstance(thing, type) else [thing])
    ]

    def skip(eval_frame: ModuleType) -> None:
        codes = [member.__code__ for member in members if isinstance(member, FunctionType)]
        for code in codes:
            codes.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))
            eval_frame.skip_code(code)

    after_import("torch._dynamo.eval_frame", skip)
