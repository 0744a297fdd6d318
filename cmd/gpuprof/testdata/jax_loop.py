"""Fits a line with JAX. Its argument says whether it sends marks or leaves that to --phase."""

import sys
import time

import jax
import jax.numpy as jnp


def get_batch():
    time.sleep(0.012)
    return jnp.arange(4.0)


def train_step(w, x):
    jax.debug.callback(lambda: time.sleep(0.020))
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean((w * x - 3 * x) ** 2))(w)
    return w - 0.1 * gradient, loss


train_step = jax.jit(train_step)
w = jnp.float32(0)
if sys.argv[1] == "marks":
    from marks import mark, phase

    mark("total 20")
    for _ in range(12):
        with phase("step"):
            with phase("data"):
                x = get_batch()
            with phase("gpu_wait"), phase("compute"):
                w, loss = jax.block_until_ready(train_step(w, x))
            mark(f"value loss {loss}")
else:
    for _ in range(12):
        x = get_batch()
        w, loss = jax.block_until_ready(train_step(w, x))
    train_step.lower(w, jnp.arange(4.0))
print(round(float(w), 2))
