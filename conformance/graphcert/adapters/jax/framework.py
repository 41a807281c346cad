"""The translation's calls, in JAX."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from graphcert.adapters.translation.framework import Framework, Tensor, Tensors, Window
from graphcert.interface import Array, Unsupported

SCOPE = "onnx_node_"


class Jax(Framework):
    xp = jnp
    nn = jax.nn

    def __init__(self, seed: Tensor) -> None:
        self._seed, self._draws = seed, 0
        self._checkpointed = False

    def tensor(self, array: Array, name: str = "") -> Tensor:
        return jnp.asarray(array)

    def host(self, tensor: Tensor) -> Array:
        raise Unsupported("a traced graph needs its shapes and axes before it runs")

    def dtype(self, x: Tensor) -> np.dtype[Any]:
        return np.dtype(str(x.dtype))

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return x.astype(dtype)

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return jnp.transpose(x, tuple(axes))

    def erf(self, x: Tensor) -> Tensor:
        return lax.erf(x)

    def gelu(self, x: Tensor, approximate: bool) -> Tensor:
        return jax.nn.gelu(x, approximate)

    def quotient(self, a: Tensor, b: Tensor) -> Tensor:
        return lax.div(*jnp.broadcast_arrays(a, b))

    def pad(self, x: Tensor, pads: Sequence[tuple[int, int]], value: Any) -> Tensor:
        return lax.pad(x, np.asarray(value, x.dtype), [(*pair, 0) for pair in pads])

    def put(self, x: Tensor, index: tuple[Tensor, ...], updates: Tensor, add: bool) -> Tensor:
        return x.at[index].add(updates) if add else x.at[index].set(updates)

    def conv(self, x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
        return lax.conv_general_dilated(
            x, w, window.strides, window.pads, None, window.dilations, feature_group_count=groups
        )

    def conv_transpose(self, x: Tensor, w: Tensor, window: Window) -> Tensor:
        pads = [((k - 1) * d,) * 2 for k, d in zip(window.kernel, window.dilations, strict=True)]
        flipped = jnp.flip(w, range(2, w.ndim)).swapaxes(0, 1)
        ones = [1] * len(pads)
        return lax.conv_general_dilated(x, flipped, ones, pads, window.strides, window.dilations)

    def max_pool(self, x: Tensor, window: Window) -> Tensor:
        sizes, strides = (1, 1, *window.kernel), (1, 1, *window.strides)
        pads, dilations = [(0, 0), (0, 0), *window.pads], (1, 1, *window.dilations)
        return lax.reduce_window(x, -np.inf, lax.max, sizes, strides, pads, None, dilations)

    def standardize(self, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
        return jax.nn.standardize(x, tuple(axes), epsilon=epsilon, algorithm="stable")

    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        self._draws += 1
        key = jax.random.fold_in(jax.random.key(self._seed), self._draws)
        mask = jax.random.bernoulli(key, np.float32(1 - ratio), x.shape)
        return jnp.where(mask, x / (1 - ratio), 0), mask

    def scope(self, node: int, recomputed: bool) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = jax.named_scope(f"{SCOPE}{node}")
        return scope

    def named(self, name: str, x: Tensor, recomputed: bool) -> Tensor:
        return checkpoint_name(x, "kept") if self._checkpointed and not recomputed else x

    def checkpoint(self, function: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
        policy = jax.checkpoint_policies.save_only_these_names("kept")
        self._checkpointed = True
        results = jax.checkpoint(function, policy=policy)(operands)
        self._checkpointed = False
        return dict(results)
