"""jax_ahead.py SIDE STEPS is a JAX loop that never reads a result. It prints what a step takes its device."""

import sys
import time
from functools import partial

import jax
import jax.numpy as jnp

side, steps = map(int, sys.argv[1:])


def loss_of(weights, batch):
    return jnp.tanh(jnp.tanh(batch @ weights) @ weights).mean()


@partial(jax.jit, donate_argnums=0)
def step(state, batch):
    loss, gradient = jax.value_and_grad(loss_of)(state["weights"], batch)
    return {"count": state["count"] + 1, "weights": state["weights"] - gradient}, loss


state, batch = {"count": jnp.zeros(()), "weights": jnp.eye(side)}, jnp.ones((side, side))
state, _ = jax.block_until_ready(step(state, batch))
began = time.monotonic_ns()
for _ in range(steps):
    state, _ = step(state, batch)
dispatched = time.monotonic_ns()
jax.block_until_ready(state)
print((time.monotonic_ns() - began) // steps, (dispatched - began) // steps)
