"""The translation's calls, in torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional
from torch.utils import checkpoint

from graphcert.adapters.translation.framework import Framework, Tensor, Tensors, Window
from graphcert.interface import Array, Unsupported


def dtype_name(x: Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


def from_numpy(array: Array) -> Tensor:
    """Shares the array's memory if torch can, so that a write to a feed would show."""
    array = np.require(array, requirements=["C", "W"])
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(x: Tensor) -> Array:
    """A copy: eager results alias their operands by design."""
    if x.dtype == torch.bfloat16:
        bits: Array = to_numpy(x.detach().view(torch.int16)).view(ml_dtypes.bfloat16)
        return bits
    return np.array(x.detach().numpy(), order="C")


class Torch(Framework):
    xp = torch
    nn = functional

    def __init__(self) -> None:
        self.recomputed = False
        """Whether the node that is being evaluated is marked for recompute."""

    def tensor(self, array: Array, name: str = "") -> Tensor:
        return from_numpy(array)

    def host(self, tensor: Tensor) -> Array:
        if tensor.requires_grad:
            raise Unsupported("the translation has no gradient for a pad value or a ratio")
        return to_numpy(tensor)

    def dtype(self, x: Tensor) -> np.dtype[Any]:
        return np.dtype(dtype_name(x))

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return x.to(getattr(torch, dtype.name))

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.permute(tuple(axes))

    def erf(self, x: Tensor) -> Tensor:
        return torch.erf(x)

    def gelu(self, x: Tensor, approximate: bool) -> Tensor:
        return functional.gelu(x, approximate="tanh" if approximate else "none")

    def quotient(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.div(a, b, rounding_mode="trunc")

    def pad(self, x: Tensor, pads: Sequence[tuple[int, int]], value: Any) -> Tensor:
        amounts = [amount for pair in reversed(pads) for amount in pair]
        x = functional.pad(x, [max(amount, 0) for amount in amounts], value=value)
        # In one call, torch cannot crop into what it adds.
        return functional.pad(x, [min(n, 0) for n in amounts]) if min(amounts, default=0) < 0 else x

    def put(self, x: Tensor, index: tuple[Tensor, ...], updates: Tensor, add: bool) -> Tensor:
        return x.index_put(index, updates, accumulate=add)

    def conv(self, x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
        pads = [before for before, _ in window.pads]
        if any(before != after for before, after in window.pads):
            x, pads = self.pad(x, window.pads, 0), [0] * len(pads)
        convolve = getattr(functional, f"conv{len(pads)}d")
        return convolve(x, w, None, window.strides, pads, window.dilations, groups)

    def conv_transpose(self, x: Tensor, w: Tensor, window: Window) -> Tensor:
        convolve = getattr(functional, f"conv_transpose{len(window.kernel)}d")
        return convolve(x, w, stride=window.strides, dilation=window.dilations)

    def max_pool(self, x: Tensor, window: Window) -> Tensor:
        if np.any(window.pads):
            x = self.pad(x, window.pads, -np.inf)
        pool = getattr(functional, f"max_pool{len(window.kernel)}d")
        return pool(x, window.kernel, window.strides, 0, window.dilations)

    def standardize(self, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
        if axes[0] == 0 and 1 not in axes and x.ndim > 1:
            return torch.native_batch_norm(x, None, None, None, None, True, 0.0, epsilon)[0]
        return functional.layer_norm(x, x.shape[axes[0] :], eps=epsilon)

    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        result, mask = torch.native_dropout(x, ratio, True)
        return result, mask

    @contextmanager
    def scope(self, node: int, recomputed: bool) -> Iterator[None]:
        self.recomputed = recomputed
        try:
            yield
        finally:
            self.recomputed = False

    def named(self, name: str, x: Tensor, recomputed: bool) -> Tensor:
        return x

    def checkpoint(self, function: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
        def policy(*_: Any, **__: Any) -> Any:
            kinds = checkpoint.CheckpointPolicy
            return kinds.MUST_RECOMPUTE if self.recomputed else kinds.MUST_SAVE

        contexts = partial(checkpoint.create_selective_checkpoint_contexts, policy)
        return dict(
            checkpoint.checkpoint(function, operands, use_reentrant=False, context_fn=contexts)
        )
