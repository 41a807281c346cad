"""Operators that compilers break into simpler ones, with the attributes that this may lose."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive, uniform
from graphcert.cases.registry import case
from graphcert.suite._sketch import Sketch, several

CUBE = (3, 3, 3)
WIDE = uniform(-6, 6)

OPERATORS: dict[str, Callable[[Sketch], Any]] = {
    "split_negative_axis": lambda s: s.Split(s.fed(5, 5), [1, 4], axis=-1, out=2),
    "split_last_is_smaller": lambda s: s.Split(s.fed(7, 2), num_outputs=3, out=3),
    "clip_crossed": lambda s: s.Clip(s.fed(8, values=WIDE), 2.0, -1.0),
    "mean_broadcast": lambda s: s.Mean(s.fed(3, 3), s.fed(3, 3), s.fed(3), s.fed()),
    "activations": lambda s: [
        s.op(op, s.fed(12, values=WIDE), alpha=0.5) for op in ("Elu", "Celu", "Selu", "HardSigmoid")
    ],
    "shrink": lambda s: s.Shrink(s.fed(12, values=WIDE), bias=0.5, lambd=2.0),
    "gelu_is_exact": lambda s: s.Gelu(s.fed(16, values=WIDE)),
    "softplus_large": lambda s: s.Softplus(s.fed(4, values=[-100, 0.5, 30, 80])),
    "log_sum_exp_small": lambda s: s.ReduceLogSumExp(s.fed(2, 3, values=[[-60], [60]]), [1]),
    "global_pools": lambda s: [
        s.op(op, s.fed(*shape))
        for op in ("GlobalAveragePool", "GlobalMaxPool")
        for shape in ((2, 2, 3), (1, 2, 2, 2, 2))
    ],
    "layer_norm_axes": lambda s: s.LayerNormalization(
        s.fed(*CUBE), s.w(3, 3), axis=1, epsilon=0.5, out=3
    ),
    "instance_norm": lambda s: s.InstanceNormalization(s.fed(*CUBE), s.w(3), s.w(3), epsilon=0.5),
    "group_norm": lambda s: s.GroupNormalization(s.fed(2, 4, 4), s.w(4), s.w(4), num_groups=2),
    "batch_norm_one_axis": lambda s: s.batch_norm(s.fed(*CUBE), epsilon=0.5),
    "gemm_column_bias": lambda s: s.Gemm(
        s.fed(3, 3), s.w(3, 3), s.w(3, 1), transA=1, alpha=0.5, beta=2.0
    ),
    "conv_bias_mostly_zero": lambda s: s.Conv(s.fed(1, 2, 3), s.w(3, 2, 2), [0.0, 0.0, 1.0]),
    "conv_same_strided": lambda s: [
        s.Conv(s.fed(1, 1, 6, 5), s.w(1, 1, 3, 2), auto_pad=mode, strides=[2, 2])
        for mode in ("SAME_UPPER", "SAME_LOWER")
    ],
    "conv_pointwise_padded": lambda s: s.Conv(
        s.fed(2, 2, 2, 2), s.w(2, 2, 1, 1), s.w(2), pads=[1] * 4
    ),
    "conv_covers_image": lambda s: s.Conv(s.fed(2, 4, 2, 2), s.w(2, 2, 2, 2), group=2),
    "conv_transpose": lambda s: s.ConvTranspose(
        s.fed(1, 2, 3), s.w(2, 2, 3), strides=[2], pads=[1, 0], output_padding=[1]
    ),
    "pool_same": lambda s: [
        s.op(op, s.fed(1, 1, 4, 5), kernel_shape=[2, 3], auto_pad="SAME_LOWER")
        for op in ("MaxPool", "AveragePool")
    ],
    "depth_to_space_crd": lambda s: s.DepthToSpace(s.fed(1, 8, 2, 2), blocksize=2, mode="CRD"),
    "tile_is_not_repeat": lambda s: s.Tile(s.fed(2, 3), [2, 2]),
    "resize_nearest": lambda s: s.Resize(
        s.fed(1, 1, 2, 3), None, None, [1, 1, 5, 7], nearest_mode="ceil"
    ),
    "one_hot_negative": lambda s: s.OneHot(
        s.fed(3, dtype="int64", values=[-1, 0, 2]), np.int64(3), s.c([2, 5]), axis=0
    ),
    "top_one_smallest": lambda s: s.TopK(s.fed(3, 3), [1], axis=0, largest=0, out=2),
    "cumsum_reverse": lambda s: s.CumSum(s.fed(3, 3), np.int64(0), exclusive=1, reverse=1),
    "gather_nd_batched": lambda s: s.GatherND(s.fed(2, 3, 2), [[-1], [0]], batch_dims=1),
    "weighted_loss": lambda s: s.SoftmaxCrossEntropyLoss(
        s.fed(3, 3), [2, 1, 0], s.w(3, values=positive), ignore_index=1
    ),
    "lstm_both_ways": lambda s: s.LSTM(
        s.fed(2, 2, 2),
        s.w(2, 8, 2),
        s.w(2, 8, 2),
        s.w(2, 16),
        hidden_size=2,
        direction="bidirectional",
        out=3,
    ),
    "gru_linear_first": lambda s: s.GRU(
        s.fed(2, 2, 2), s.w(1, 6, 2), s.w(1, 6, 2), s.w(1, 12), hidden_size=2, linear_before_reset=1
    ),
}


@case("rewrites/lower", "REW-1", operator=OPERATORS)
def lower(g: CaseBuilder, operator: Callable[[Sketch], Any]) -> None:
    """An operator that is replaced by simpler ones keeps all that its attributes ask for."""
    g.opset = 21
    s = Sketch(g)
    g.output(*map(s.Neg, several(operator(s))))
