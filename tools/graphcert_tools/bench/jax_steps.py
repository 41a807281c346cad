"""The encoder and F1's model as a JAX user would write them: one jitted SGD step each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from graphcert_tools.bench.sizes import ENCODERS, F1_BLOCKS, F1_SHAPE, LEARNING_RATE, Encoding

_EPSILON, _MOMENTUM = 1e-5, 0.9


def _normal(*shape: int, scale: float = 1.0) -> Any:
    return jax.device_put(np.random.default_rng(0).standard_normal(shape, np.float32) * scale)


def _affine(inputs: int, outputs: int) -> list[Any]:
    return [_normal(inputs, outputs, scale=inputs**-0.5), _normal(outputs, scale=0.1)]


def _layer_norm(x: Any, scale: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=_EPSILON) * scale + bias


def _encoder_loss(size: Encoding, layers: Any, state: Any, x: Any) -> tuple[Any, Any]:
    for *projections, mix, up, down, first_norm, second_norm in layers:
        q, k, v = ((x @ w + b).reshape(*x.shape[:2], size.heads, -1) for w, b in projections)
        attended = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
        x = _layer_norm(x + attended @ mix[0] + mix[1], *first_norm)
        hidden = jax.nn.gelu(x @ up[0] + up[1], approximate=False)
        x = _layer_norm(x + hidden @ down[0] + down[1], *second_norm)
    return jnp.abs(x).mean(), state


def _f1_loss(blocks: Any, running: Any, x: Any) -> tuple[Any, Any]:
    moved = []
    for (kernel, scale, bias), old in zip(blocks, running, strict=True):
        x = jax.lax.conv(x, kernel, (1, 1), "VALID")
        mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        x = jax.nn.relu((x - mean) * jax.lax.rsqrt(variance + _EPSILON) * scale + bias)
        moved.append(old * _MOMENTUM + jnp.stack([mean, variance]) * (1 - _MOMENTUM))
    return 0.1 * jnp.abs(x).mean(), moved


def training_step(workload: str) -> Callable[[], object]:
    loss: Callable[..., Any]
    if size := ENCODERS.get(workload):
        width, hidden = size.width, size.hidden
        sides = [(width, width)] * 4 + [(width, hidden), (hidden, width)]
        weights = [
            [_affine(*side) for side in sides] + [[_normal(width), _normal(width)] for _ in "12"]
            for _ in range(size.layers)
        ]
        loss, state, x = partial(_encoder_loss, size), [], _normal(size.batch, size.length, width)
    else:
        c = F1_SHAPE[1]
        weights = [
            [_normal(c, c, 1, 1), _normal(c, 1, 1), _normal(c, 1, 1)] for _ in range(F1_BLOCKS)
        ]
        loss, state, x = _f1_loss, [_normal(2, 1, c, 1, 1) for _ in weights], _normal(*F1_SHAPE)

    def update(weights: Any, state: Any, x: Any) -> Any:
        (value, state), gradients = jax.value_and_grad(loss, has_aux=True)(weights, state, x)
        return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), state, value

    jitted, held = jax.jit(update, donate_argnums=(0, 1)), [weights, state]

    def step() -> object:
        *held[:], value = jitted(*held, x)
        return jax.block_until_ready((held, value))

    return step
