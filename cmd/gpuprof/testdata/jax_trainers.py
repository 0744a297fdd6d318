"""Unmarked JAX, Flax and Keras. Each takes 30 steps of 20 ms on the device, and evaluates twice."""

import os
import sys
import time

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import numpy as np
import optax
from clock import timed

LOAD = float(sys.argv[2])


def load():
    with timed("load"):
        time.sleep(LOAD)
    return np.ones((8, 4), np.float32)


def slowly(x):
    jax.debug.callback(lambda: time.sleep(0.020))
    return x


def loop(train_step, eval_step):
    for step in range(30):
        float(train_step(load()))
        if step % 15 == 14:
            for _ in range(3):
                float(eval_step(load()))


def plain():
    optimizer = optax.sgd(0.01)
    state = {"w": jnp.ones(4)}
    state["optimizer"] = optimizer.init(state["w"])

    def loss_of(w, x):
        return ((slowly(x) @ w) ** 2).mean()

    @jax.jit
    def update(state, x):
        loss, gradient = jax.value_and_grad(loss_of)(state["w"], x)
        change, kept = optimizer.update(gradient, state["optimizer"])
        return {"w": optax.apply_updates(state["w"], change), "optimizer": kept}, loss

    def train_step(x):
        new, loss = update(state, x)
        state.update(new)
        return loss

    evaluate = jax.jit(loss_of)
    loop(train_step, lambda x: evaluate(state["w"], x))


def overlapped():
    """This runs ahead of the device, and reads a result only now and then."""

    @jax.jit
    def train_step(w):
        loss, gradient = jax.value_and_grad(lambda w: jnp.tanh(w @ w @ w).mean())(w)
        return w - gradient, loss

    w = jnp.eye(640)
    for step in range(40):
        load()
        w, loss = train_step(w)
        if step % 10 == 9:
            loss.item()


def flax():
    from flax import nnx

    model = nnx.Linear(4, 1, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param)

    def loss_of(model, x):
        return (model(slowly(x)) ** 2).mean()

    @nnx.jit
    def train_step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(loss_of)(model, x)
        optimizer.update(model, gradients)
        return loss

    evaluate = nnx.jit(loss_of)
    loop(lambda x: train_step(model, optimizer, x), lambda x: evaluate(model, x))


def keras():
    import keras

    def examples():
        while True:
            yield load(), np.ones((8, 1), np.float32)

    model = keras.Sequential([keras.Input([4]), keras.layers.Lambda(slowly, (4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(
        examples(), epochs=2, steps_per_epoch=15, validation_data=examples(), validation_steps=3, verbose=0
    )


globals()[sys.argv[1]]()
