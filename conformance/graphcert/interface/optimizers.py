"""Optimizers as data. Formulas, defaults and first steps are those of `torch.optim`."""

import math
from collections.abc import Mapping
from typing import Self

import msgspec

from graphcert.interface.errors import BadInput, unknown_name


class _Optimizer(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    lr: float
    weight_decay: float = 0.0
    loss_scale: float = 1.0
    """The backward pass starts from this. Updates divide it out; anchored gradients keep it."""
    per_weight: Mapping[str, Mapping[str, float]] = {}
    """Other values for single weights, as in `{"bias": {"weight_decay": 0.0}}`."""

    def for_weight(self, name: str) -> Self:
        """The values that apply to one weight."""
        return msgspec.structs.replace(self, per_weight={}, **self.per_weight.get(name, {}))

    def __post_init__(self) -> None:
        fields = set(self.__struct_fields__) - {"per_weight", "nesterov"}
        for field in fields:
            value = getattr(self, field)
            if not (math.isfinite(value) and value >= 0):
                raise BadInput(f"{field} must be finite and not negative, but is {value}")
        if self.loss_scale == 0:
            raise BadInput("loss_scale must be above zero")
        fields.remove("loss_scale")
        for name, values in self.per_weight.items():
            for field in values.keys() - fields:
                raise unknown_name("per-weight value", field, fields)
            self.for_weight(name)


class SGD(_Optimizer, frozen=True, tag="sgd"):
    """Gradient descent. The first step's velocity is the gradient itself, undampened."""

    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise BadInput("nesterov needs a momentum above zero and no dampening")


class _Moments(_Optimizer, frozen=True):
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.beta1, self.beta2) >= 1:
            raise BadInput("beta1 and beta2 must be below 1")


class Adam(_Moments, frozen=True, tag="adam"):
    """Adam, with weight decay added to the gradient."""


class AdamW(_Moments, frozen=True, tag="adamw"):
    """Adam, with weight decay applied to the weight itself."""

    weight_decay: float = 0.01


Optimizer = SGD | Adam | AdamW
