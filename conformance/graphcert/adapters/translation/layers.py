"""Translations of convolutions, pools, norms, dropout and losses."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from graphcert.adapters.translation.framework import Tensor, Window
from graphcert.adapters.translation.ops import Call, op
from graphcert.interface import Unsupported

Ints = Sequence[int]


def _window(
    x: Tensor,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    **others: Any,
) -> Window:
    if asked := [name for name, value in others.items() if value]:
        raise Unsupported(f"the translation has no windows with {asked[0]}")
    rank = len(kernel_shape)
    if rank > 3 or 0 in x.shape:
        raise Unsupported("the translation has no windows over empty tensors or four axes")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    amounts = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        for axis, size in enumerate(x.shape[2:]):
            reach = (kernel_shape[axis] - 1) * dilations[axis] + 1
            total = max(0, reach - 1 - (size - 1) % strides[axis])
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            amounts[axis] = before, total - before
    return Window(kernel_shape, strides, dilations, amounts)


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@op("Conv")
def _conv(
    c: Call, x: Tensor, w: Tensor, b: Tensor = None, *, group: int = 1, **window: Any
) -> Tensor:
    y = c.f.conv(x, w, _window(x, **{"kernel_shape": w.shape[2:], **window}), group)
    return y if b is None else y + _per_channel(b, x)


@op("ConvTranspose")
def _conv_transpose(
    c: Call,
    x: Tensor,
    w: Tensor,
    b: Tensor = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    **attributes: Any,
) -> Tensor:
    if group != 1 or attributes.get("auto_pad", "").startswith("SAME"):
        raise Unsupported("the translation has no ConvTranspose with groups or automatic pads")
    window = _window(x, **{"kernel_shape": w.shape[2:], **attributes})
    extra = output_padding or [0] * len(window.pads)
    crops = [(-low, more - high) for (low, high), more in zip(window.pads, extra, strict=True)]
    y = c.f.pad(c.f.conv_transpose(x, w, window), [(0, 0), (0, 0), *crops], 0)
    return y if b is None else y + _per_channel(b, x)


@op("MaxPool")
def _max_pool(c: Call, x: Tensor, **window: Any) -> Tensor:
    if c.results > 1 or not c.is_float(x):
        raise Unsupported("the translation has no MaxPool of integers or with indices")
    return c.f.max_pool(x, _window(x, **window))


@op("AveragePool")
def _average_pool(c: Call, x: Tensor, *, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    window, channels = _window(x, **attributes), x.shape[1]
    ones = c.f.tensor(np.ones((channels, 1, *window.kernel), c.f.dtype(x)))
    sums = c.f.conv(x, ones, window, channels)
    if count_include_pad or not np.any(window.pads):
        return sums / prod(window.kernel)
    return sums / c.f.conv(c.f.xp.ones_like(x[:1]), ones, window, channels)


op("GlobalAveragePool")(lambda c, x: c.f.xp.mean(x, axis=_spatial(x), keepdims=True))
op("GlobalMaxPool")(lambda c, x: c.f.xp.amax(x, axis=_spatial(x), keepdims=True))


@op("BatchNormalization")
def _batch_norm(
    c: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Any:
    """The new statistics are results, as in ONNX. Torch's own layer would write them in place."""
    if not training_mode and c.results > 1:
        raise Unsupported("the translation has no training BatchNormalization before opset 14")
    axes = (0, *_spatial(x))
    if training_mode:
        unit = c.f.standardize(x, axes, epsilon)
    else:
        unit = (x - _per_channel(mean, x)) / _per_channel(c.f.xp.sqrt(variance + epsilon), x)
    y = c.f.cast(unit * _per_channel(scale, x) + _per_channel(bias, x), c.f.dtype(x))
    if not training_mode:
        return y
    seen = c.f.xp.mean(x, axis=axes), c.f.xp.var(x, axes, correction=0)
    moved = zip((mean, variance), seen, strict=True)
    return y, *(c.f.cast(momentum * a + (1 - momentum) * b, c.f.dtype(a)) for a, b in moved)


@op("InstanceNormalization")
def _instance_norm(
    c: Call, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Any:
    return c.f.standardize(x, _spatial(x), epsilon) * _per_channel(scale, x) + _per_channel(bias, x)


@op("GroupNormalization")
def _group_norm(
    c: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    unit = c.f.standardize(x.reshape(x.shape[0], num_groups, -1), (2,), epsilon)
    if c.opset >= 21:  # before that, scale and bias have one element for each group
        unit = unit.reshape(x.shape)
    return (unit * _per_channel(scale, unit) + _per_channel(bias, unit)).reshape(x.shape)


@op("LayerNormalization")
def _layer_norm(
    c: Call,
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if c.results > 1:
        raise Unsupported("the translation has no LayerNormalization that returns statistics")
    y = c.f.standardize(x, tuple(range(axis % x.ndim, x.ndim)), epsilon) * scale
    return y if bias is None else y + bias


@op("Dropout", static=[1, 2])
def _dropout(
    c: Call, x: Tensor, ratio: float = 0.5, training: bool = False, *, seed: int = 0
) -> tuple[Tensor, ...]:
    if training and ratio:
        return c.f.dropout(x, ratio)
    return (x[...], c.f.xp.ones_like(x) > 0) if c.results > 1 else (x[...],)


@op("NegativeLogLikelihoodLoss")
def _likelihood_loss(
    c: Call,
    x: Tensor,
    target: Tensor,
    weight: Tensor = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Tensor:
    xp, counted = c.f.xp, c.f.xp.ones_like(target) > 0
    if ignore_index is not None:
        counted = target != ignore_index
    target = c.f.cast(xp.where(counted, target, 0), np.dtype(np.int64))
    share = c.f.cast(counted, c.f.dtype(x))
    share = share if weight is None else share * weight[target]
    grid = [c.f.tensor(axis) for axis in np.indices(target.shape)]
    losses = -x[(grid[0], target, *grid[1:])] * share
    if reduction == "none":
        return losses
    return xp.sum(losses) / xp.sum(share) if reduction == "mean" else xp.sum(losses)


@op("SoftmaxCrossEntropyLoss")
def _cross_entropy(c: Call, scores: Tensor, *operands: Tensor, **attributes: Any) -> Any:
    log_chances = c.f.nn.log_softmax(scores, 1)
    return _likelihood_loss(c, log_chances, *operands, **attributes), log_chances
