"""What the translation asks of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.interface import Array, Unsupported

Tensor = Any
Tensors = dict[str, Tensor]

DTYPES = frozenset(
    {
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "bool",
    }
)


def require_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.name not in DTYPES:
        raise Unsupported(f"the translation has no type {dtype.name}")
    return dtype


@dataclass(frozen=True)
class Window:
    """How a convolution or pool moves. Each field has one entry for each spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]]


class Framework(ABC):
    xp: Any
    """The framework's numpy-like namespace. Only calls that mean the same in all are used."""
    nn: Any
    """Its activations."""

    @abstractmethod
    def tensor(self, array: Array, name: str = "") -> Tensor: ...

    @abstractmethod
    def host(self, tensor: Tensor) -> Array:
        """The numbers in a shape, axis or ratio. Raises `Unsupported` while tracing."""

    @abstractmethod
    def dtype(self, x: Tensor) -> np.dtype[Any]: ...

    @abstractmethod
    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor: ...

    @abstractmethod
    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def erf(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def gelu(self, x: Tensor, approximate: bool) -> Tensor: ...

    @abstractmethod
    def quotient(self, a: Tensor, b: Tensor) -> Tensor:
        """Integer division towards zero."""

    @abstractmethod
    def pad(self, x: Tensor, pads: Sequence[tuple[int, int]], value: Any) -> Tensor:
        """Negative amounts crop."""

    @abstractmethod
    def put(self, x: Tensor, index: tuple[Tensor, ...], updates: Tensor, add: bool) -> Tensor: ...

    @abstractmethod
    def conv(self, x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor: ...

    @abstractmethod
    def conv_transpose(self, x: Tensor, w: Tensor, window: Window) -> Tensor:
        """One group, and the whole result: `window.pads` is not applied."""

    @abstractmethod
    def max_pool(self, x: Tensor, window: Window) -> Tensor: ...

    @abstractmethod
    def standardize(self, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
        """To zero mean and unit variance over `axes`: the trailing ones, or all but axis 1."""

    @abstractmethod
    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        """The result and the mask."""

    @abstractmethod
    def scope(self, node: int, recomputed: bool) -> AbstractContextManager[Any]:
        """Label all that is done inside as the work of the graph's node at this position."""

    @abstractmethod
    def named(self, name: str, x: Tensor, recomputed: bool) -> Tensor:
        """Note that `x` is the model's value of this name."""

    @abstractmethod
    def checkpoint(self, function: Callable[[Tensors], Tensors], operands: Tensors) -> Tensors:
        """Call `function`, saving nothing for the backward pass from its recomputed nodes."""
