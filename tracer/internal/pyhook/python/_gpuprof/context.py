"""Tells what a process knows of itself: its rank, its libraries' versions and its code's commit."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import notes, pipe
from .guard import on_return, stored

_LIBRARIES = (
    "torch",
    "jax",
    "flax",
    "keras",
    "numpy",
    "triton",
    "transformers",
    "lightning",
    "deepspeed",
    "timm",
)
_COMMIT_DIGITS = 40

_told_by = 0
_has_rank = False
_settings: dict[str, object] = {}


def follow_ranks(c10d: Any) -> None:
    """mp.spawn, Lightning and Ray give a process its rank after it has started."""
    on_return(c10d, "_update_default_pg", _note_group)


def _note_group(result: None, pg: Any) -> None:
    if hasattr(pg, "rank") and hasattr(pg, "size"):
        _tell_rank(pg.rank(), pg.size())


def _tell_rank(rank: object, size: object) -> None:
    global _has_rank
    # A process that is a group by itself may still be one of a launcher's.
    if str(rank).isdigit() and str(size).isdigit() and int(str(rank)) < int(str(size)) > 1:
        _has_rank = pipe.send(f"rank {rank} {size}")


def tell_once() -> None:
    """This is for the first update, by which the job has imported and set all that it needs."""
    global _told_by
    if _told_by == os.getpid():
        return
    _told_by = os.getpid()
    if not _has_rank:
        _tell_rank(os.environ.get("RANK"), os.environ.get("WORLD_SIZE"))
    facts = {f"version.{name}": stored(sys.modules.get(name), "__version__") for name in _LIBRARIES}
    facts["version.python"] = sys.version.split()[0]
    facts["git.commit"] = _commit()
    if count_threads := stored(sys.modules.get("torch"), "get_num_threads"):
        facts["torch.threads"] = str(count_threads())
    for key, value in facts.items():
        if isinstance(value, str) and value.split():
            pipe.send(f"context {key} {value.split()[0][:100]}")


def tell(key: str, value: object, unless: object = None) -> None:
    """Sends a setting if it has changed. One that has only ever been `unless` is not worth a word."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _settings.get(key, unless) != value and pipe.send(f"context {key} {text}"):
        _settings[key] = value


def users_line(stack: notes.Stack | None = None) -> str:
    """Gives the innermost of the user's own frames as LINE FUNCTION FILE, or "" if there is none."""
    libraries = ("<frozen", _directory_of("os"), _directory_of("torch"))
    for function, file, line in reversed(stack or notes.own_stack()):
        is_generated = file.startswith("<eval_with_key>") or "/torchinductor_" in file
        if not file.startswith(libraries) and "-packages/" not in file and not is_generated:
            return f"{line} {function[:40]} {file[-140:]}".replace("\n", " ")
    return ""


def _directory_of(module: str) -> str:
    return str(sys.modules[module].__file__).rpartition("/")[0] + "/"


def read_text(*path: str | os.PathLike[str]) -> str:
    """Gives "" for a file that cannot be read."""
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except ValueError:
        return ""  # The name has a null in it.
    except OSError as error:
        if error.errno is None:
            raise  # It is the job's own.
        return ""


def _commit() -> str:
    """Reads the repository around the script. Running git would fork a process that has CUDA in it."""
    script = str(getattr(sys.modules.get("__main__"), "__file__", ""))
    directory = os.path.dirname(script) if os.path.isabs(script) and "-packages" not in script else "."
    for _ in range(16):
        git = os.path.join(directory, ".git")
        if os.path.exists(git):
            # A worktree has a file that names its directory, and shares the branches of another.
            if os.path.isfile(git):
                git = os.path.join(directory, read_text(git).removeprefix("gitdir: "))
            return _resolve(read_text(git, "HEAD"), os.path.join(git, read_text(git, "commondir")))
        directory = os.path.join(directory, os.pardir)
    return ""


def _resolve(head: str, git: str) -> str:
    if not head.startswith("ref: "):
        return head[:_COMMIT_DIGITS]
    branch = head.removeprefix("ref: ")
    packed = (line for line in read_text(git, "packed-refs").splitlines() if line.endswith(" " + branch))
    return (read_text(git, branch) or next(packed, ""))[:_COMMIT_DIGITS]
