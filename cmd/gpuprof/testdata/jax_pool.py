"""A JAX loop on the CPU, whose devices have no statistics. With an argument, it stands in for memory_stats alone."""

import sys

import jax
import jax.numpy as jnp

GIB = 1 << 30
pool = {"bytes_in_use": GIB, "peak_bytes_in_use": GIB, "bytes_limit": 60 * GIB}
pool |= {"pool_bytes": 60 * GIB, "peak_pool_bytes": 60 * GIB}
if sys.argv[1:]:
    jax.Device.memory_stats = lambda device: dict(pool)


@jax.jit
def update(weights):
    loss, gradient = jax.value_and_grad(lambda w: jnp.sum(w**2))(weights)
    return weights - 0.1 * gradient, loss


weights = jnp.ones(8)
for step in range(12):
    pool["bytes_in_use"] = GIB + step
    pool["peak_bytes_in_use"] = 5 * GIB if step >= 7 else 2 * GIB
    weights, loss = update(weights)
    float(loss)
