"""Prints what comes of copying, inspecting and saving JAX's functions, which must be the same under the hook.

It leaves them in files too, for a Python with no hook to load.
"""

import copy
import functools
import gc
import inspect
import pickle
import re
import sys
import traceback
import weakref
from unittest import mock

import cloudpickle
import dill
import jax
import jax.numpy as jnp


def square(x, self=1.0):
    """Squares."""
    return x * x * self


@jax.jit
def marked_jit(x, self=1.0):
    return x * x * self


@functools.cache
def marked_cache(x, self=1.0):
    return x * x * self


marked_partial = functools.partial(square)


def marked_plain(x, self=1.0):
    return x * x * self


def wrapped_over(f):
    return functools.wraps(f)(jax.jit(lambda x: 2 * x))(4.0)


def wrapping(f):
    return functools.update_wrapper(f, jax.jit(lambda x: 2 * x))(4.0)


def attributes(f):
    f.note = 1
    seen = "note" in vars(f), f.note
    del f.note
    with mock.patch.object(f, "note", 2, create=True):
        seen += (f.note,)
    return seen, hasattr(f, "note")


def as_method(f):
    return type("Owner", (), {"f": f})().f.__class__


def is_freed(_):
    made = weakref.ref(jax.jit(square))
    gc.collect()
    return made() is None


def failing(f):
    try:
        f(1.0, 2.0, 3.0)
    except (TypeError, ValueError):
        return [frame.name for frame in traceback.extract_tb(sys.exc_info()[2])]


def names(f):
    # A marked function has these two more, for inspect and for TorchScript.
    added = {"__wrapped__", "__prepare_scriptable__"} if f is marked_plain else set()
    return sorted(set(dir(f)) - added), sorted(set(vars(f)) - added)


USES = [
    lambda f: f(4.0),
    lambda f: f(4.0, self=2.0),
    lambda f: f.__call__(4.0),
    lambda f: (f.__class__, repr(f), f.__doc__, f.__module__, names(f)),
    lambda f: (f.__name__, f.__qualname__),
    lambda f: (inspect.signature(f), inspect.isfunction(f), inspect.isroutine(f), inspect.unwrap(f)),
    inspect.getsource,
    lambda f: ([f] == [copy.copy(f)], f in {f}, weakref.ref(f)() is f),
    lambda f: (copy.copy(f) is f, copy.copy(f)(4.0)),
    lambda f: (copy.deepcopy(f) is f, copy.deepcopy(f)(4.0)),
    lambda f: pickle.loads(pickle.dumps(f))(4.0),
    lambda f: jax.eval_shape(f, 4.0),
    lambda f: f.lower(4.0).compile()(4.0),
    wrapped_over,
    attributes,
    as_method,
    is_freed,
]
# Those that --range names are in a wrapper, and these uses are for JAX's own objects alone.
EXACT_USES = [
    type,
    lambda f: mock.create_autospec(f).__class__,
    inspect.getfullargspec,
    lambda f: jax.make_jaxpr(f)(4.0),
    failing,
    wrapping,
]

FUNCTIONS = {
    "jit": jax.jit(square),
    "decorator": functools.partial(jax.jit, inline=False)(square),
    "grad": jax.grad(square),
    "value_and_grad": jax.value_and_grad(square),
    "jit of grad": jax.jit(jax.grad(square)),
    "pmap": jax.pmap(square),
    "jit, marked": marked_jit,
    "cache, in a wrapper": marked_cache,
    "partial, in a wrapper": marked_partial,
    "plain, in a wrapper": marked_plain,
}


def show(label, use, *args):
    try:
        outcome = use(*args)
    except Exception as error:  # noqa: BLE001
        outcome = type(error)
    print(label, re.sub("0x[0-9a-f]+", "", repr(outcome)))


def save(saver, name, f):
    with open(f"{sys.argv[1]}/{name}.{saver.__name__}", "wb") as file:
        saver.dump(f, file)


for name in ("jit", "pmap", "grad", "value_and_grad", "vjp", "eval_shape", "block_until_ready"):
    show(
        name,
        lambda f: (pickle.loads(pickle.dumps(f)) is f, f.__module__, inspect.signature(f)),
        getattr(jax, name),
    )
show("static", lambda: jax.eval_shape(jax.jit(lambda n: jnp.ones(n), static_argnums=0), 3))
show("method", lambda: type("Agent", (), {"act": jax.jit(lambda self, x: x, static_argnums=0)})().act(1))
show("pmap", FUNCTIONS["pmap"], jnp.ones(1))
for name, function in FUNCTIONS.items():
    for saver in (dill, cloudpickle):
        show(name, save, saver, name, function)
    for number, use in enumerate(USES + ([] if "wrapper" in name else EXACT_USES)):
        show(f"{name} {number}", use, function)
