"""On the CPU, XLA merges what jax.checkpoint reruns with the first run, so nothing is saved.

`prevent_cse=True`, the default, promises otherwise. Its barrier is removed before the last merging.
"""

import jax
from jax import numpy as jnp

jax.config.update("jax_platforms", "cpu")


@jax.checkpoint
def block(h, w):
    return jnp.tanh(h) @ w


def loss(w, x):
    return (block(x @ w, w) ** 2).sum()


lowered = jax.jit(jax.value_and_grad(loss)).lower(jnp.ones((4, 4)), jnp.ones((4, 4)))
asked = lowered.as_text().count("stablehlo.tanh")
compiled = lowered.compile().as_text().count(" tanh(")
assert compiled == asked, f"JAX asked for {asked} runs of tanh, and XLA compiled {compiled}"
