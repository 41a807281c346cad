"""The layers of real networks: windows, norms, attention, recurrence and losses."""

from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import positive, uniform
from graphcert.cases.registry import case
from graphcert.interface import gradient_of
from graphcert.suite._sketch import Sketch, several
from graphcert.suite.gradients.common import Forward, differentiate, family, on

IMAGE = (2, 2, 4, 4)
KERNEL = (2, 2, 3, 3)
SMALL = uniform(-0.7, 0.7)

family(
    "conv",
    "GRD-1",
    "Gradients of a convolution, for its input, weight and bias.",
    {
        "plain": on("Conv", IMAGE, KERNEL, (2,)),
        "uneven_pads": on("Conv", IMAGE, KERNEL, pads=[2, 0, 0, 1]),
        "stride_leaves_a_row": on("Conv", (1, 2, 6, 5), KERNEL, strides=[2, 2]),
        "stride_skips": on("Conv", IMAGE, (3, 2, 1, 1), strides=[2, 3]),
        "dilated": on("Conv", (1, 2, 5, 5), (2, 2, 2, 2), dilations=[2, 3], pads=[1] * 4),
        "grouped": on("Conv", (1, 4, 3, 3), (4, 2, 2, 2), (4,), group=2),
        "depthwise_doubled": on("Conv", IMAGE, (4, 1, 3, 3), group=2),
        "same_lower": on("Conv", IMAGE, (2, 2, 2, 2), auto_pad="SAME_LOWER"),
        "one_axis": on("Conv", (2, 2, 7), (3, 2, 3), strides=[2], pads=[1, 1]),
        "three_axes": on("Conv", (1, 1, 3, 3, 3), (2, 1, 2, 2, 2)),
        "transposed": on("ConvTranspose", (2, 2, 2, 2), KERNEL, (2,)),
        "transposed_strided": on(
            "ConvTranspose",
            (1, 2, 2, 3),
            KERNEL,
            strides=[2, 2],
            pads=[1, 0, 1, 1],
            output_padding=[1, 0],
        ),
        "transposed_grouped_dilated": on(
            "ConvTranspose", (1, 4, 3), (4, 2, 2), group=2, dilations=[2]
        ),
    },
)
family(
    "pool",
    "GRD-3",
    "Where windows overlap, an element collects from each of them.",
    {
        "max": on("MaxPool", IMAGE, kernel_shape=[3, 3]),
        "max-padded": on("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        "max-dilated": on("MaxPool", (1, 2, 7), kernel_shape=[2], dilations=[2]),
        "max-ceil": on("MaxPool", (1, 1, 5, 5), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        "average": on("AveragePool", IMAGE, kernel_shape=[3, 2]),
        "average-padded": on("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4),
        "average-pads_count": on(
            "AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
        ),
        "average-ceil": on("AveragePool", (1, 2, 5), kernel_shape=[2], strides=[2], ceil_mode=1),
        "global_average": on("GlobalAveragePool", (2, 2, 2, 3)),
        "global_max": on("GlobalMaxPool", (2, 2, 2, 3)),
        "lp": on("LpPool", (1, 2, 5), kernel_shape=[3], p=3),
        "unpool": lambda s: s.MaxUnpool(
            *s.MaxPool(s.fed(1, 1, 4, 4), kernel_shape=[2, 2], strides=[2, 2], out=2),
            kernel_shape=[2, 2],
            strides=[2, 2],
        ),
    },
)


def _batch_norm(*shape: int, **attributes: Any) -> Forward:
    def forward(s: Sketch) -> Any:
        operands = s.fed(*shape), s.fed(3), s.fed(3), s.w(3), s.w(3, values=positive)
        results = s.BatchNormalization(*operands, epsilon=0.1, **attributes)
        return results[0] if attributes else results

    return forward


CUBE = (3, 3, 3)
family(
    "norm",
    "GRD-1",
    "The gradient of a norm also flows through the statistics that it takes.",
    {
        "batch": _batch_norm(2, 3, 2, 2, training_mode=1, out=3),
        "batch-matrix": _batch_norm(4, 3, training_mode=1, out=3),
        "batch-frozen": _batch_norm(2, 3, 3),
        "layer": on("LayerNormalization", CUBE, (3,), (3,), epsilon=0.1),
        "layer-two_axes": on("LayerNormalization", CUBE, (3, 3), axis=1),
        "instance": on("InstanceNormalization", CUBE, (3,), (3,), epsilon=0.1),
        "group": on("GroupNormalization", (2, 4, 3), (4,), (4,), num_groups=2),
        "rms": on("RMSNormalization", CUBE, (3,), epsilon=0.1),
        "l2": on("LpNormalization", (3, 3), axis=0),
        "local_response": on("LRN", (4, 4, 1, 2), size=3, alpha=0.5),
        # ONNX infers no shape for this node alone, and its checker needs the axes.
        "mean_variance": lambda s: s.MeanVarianceNormalization(
            x := s.fed(2, 2, 2, 2), axes=[0, 2, 3], types=[x.type]
        ),
    },
    opset=23,
)

family(
    "signal",
    "GRD-1",
    "A one-sided transform drops half of the spectrum, and frames that overlap share samples.",
    {
        "dft": on("DFT", (1, 5, 2)),
        "dft-inverse": on("DFT", (1, 4, 2), inverse=1),
        "dft-onesided": on("DFT", (1, 6, 1), onesided=1),
        "stft": lambda s: s.STFT(s.fed(1, 8, 1), s.c(2, "int64"), s.fed(4)),
    },
)

HEADS = (1, 2, 3, 2)
family(
    "attention",
    "GRD-1",
    "Gradients of attention, for its queries, keys, values and mask.",
    {
        "plain": on("Attention", HEADS, HEADS, HEADS),
        "causal": on("Attention", HEADS, HEADS, HEADS, is_causal=1),
        "mask_and_scale": on("Attention", HEADS, HEADS, HEADS, (3, 3), scale=0.3),
        "grouped": on("Attention", (1, 4, 2, 2), HEADS, HEADS),
        "packed_heads": on(
            "Attention", (1, 3, 4), (1, 2, 4), (1, 2, 4), q_num_heads=2, kv_num_heads=2
        ),
        "rotary": lambda s: s.RotaryEmbedding(s.fed(1, 2, 3, 4), s.w(1, 3, 2), s.w(1, 3, 2)),
    },
    opset=23,
)


def _recurrent(
    op: str, gates: int, lengths: Any = None, peepholes: bool = False, **attributes: Any
) -> Forward:
    """Three steps of a batch of two, with two features and two hidden units."""
    ways, states = 1 + (attributes.get("direction") == "bidirectional"), 1 + (op == "LSTM")

    def forward(s: Sketch) -> Any:
        shapes = [(3, 2, 2), (ways, 2 * gates, 2), (ways, 2 * gates, 2), (ways, 4 * gates)]
        operands = [s.fed(*shape, values=SMALL) for shape in shapes]
        starts = [s.fed(ways, 2, 2, values=SMALL) for _ in range(states)]
        last = [s.fed(ways, 6, values=SMALL)] if peepholes else []
        return s.op(
            op, *operands, lengths, *starts, *last, hidden_size=2, out=1 + states, **attributes
        )

    return forward


family(
    "recurrent",
    "GRD-1",
    "Gradients through time, from every result to every weight and starting state.",
    {
        "lstm": _recurrent("LSTM", 4),
        "lstm-bidirectional": _recurrent("LSTM", 4, direction="bidirectional"),
        "lstm-peepholes": _recurrent("LSTM", 4, peepholes=True),
        "gru": _recurrent("GRU", 3),
        "gru-linear_first_reverse": _recurrent(
            "GRU", 3, linear_before_reset=1, direction="reverse"
        ),
        "rnn": _recurrent("RNN", 1),
    },
)


def _loss(op: str, labels: Any, weighted: bool = False, **attributes: Any) -> Forward:
    def forward(s: Sketch) -> Any:
        classes = s.c(labels, "int64")
        scores = s.fed(classes.shape[0], 3, *classes.shape[1:])
        return s.op(
            op, scores, classes, *([s.w(3, values=positive)] if weighted else []), **attributes
        )

    return forward


_LOSSES = {"cross_entropy": "SoftmaxCrossEntropyLoss", "likelihood": "NegativeLogLikelihoodLoss"}
family(
    "loss",
    "GRD-1",
    "A mean divides by the weight of the labels that count, and ignored ones get no gradient.",
    {
        **{
            f"{name}-{form}": forward
            for name, op in _LOSSES.items()
            for form, forward in {
                "mean": _loss(op, [0, 2, 2, 1]),
                "ignored_weighted": _loss(op, [0, -100, 2, 2], True, ignore_index=-100),
                "ignored_class_sum": _loss(op, [0, 1, 2, 1], ignore_index=1, reduction="sum"),
                "per_position": _loss(op, [[0, 1, 1], [2, 0, 1]], True, reduction="none"),
            }.items()
        },
        "cross_entropy-log_probabilities": _loss(_LOSSES["cross_entropy"], [0, 2, 1], out=2),
        "l1": lambda s: s.g.L1(s.fed(2, 3)),
        "squared_error": lambda s: s.ReduceMean(s.Pow(s.Sub(s.fed(2, 3), s.fed(3)), 2.0)),
    },
)


SEVERAL_OPERANDS: dict[str, Forward] = {
    "conv": on("Conv", (1, 2, 3, 3), (2, 2, 2, 2), (2,)),
    "conv_transpose": on("ConvTranspose", (1, 2, 2, 2), (2, 2, 2, 2), (2,)),
    "gemm": on("Gemm", (3, 3), (3, 3), (3,)),
    "batch_norm": _batch_norm(2, 3, 2, training_mode=1, out=3),
    "frozen_batch_norm": _batch_norm(2, 3, 2),
    "layer_norm": on("LayerNormalization", (2, 3), (3,), (3,)),
    "instance_norm": on("InstanceNormalization", (2, 3, 3), (3,), (3,)),
    "group_norm": on("GroupNormalization", (2, 4, 3), (4,), (4,), num_groups=2),
    "rnn": on("RNN", (2, 1, 2), (1, 2, 2), (1, 2, 2), values=SMALL, hidden_size=2),
    "max": on("Max", (2, 3), (3,), (2, 1)),
    "concat": on("Concat", (1, 3), (2, 3), (3, 3), axis=0),
}


@case("gradients/one-operand", "GRD-1", forward=SEVERAL_OPERANDS, operand=[0, 1, 2])
def one_operand(g: CaseBuilder, forward: Forward, operand: int) -> None:
    """The other operands are frozen. Skipping the work for them must not skip it for this one."""
    g.opset = 21
    differentiate(g, several(forward(Sketch(g))))
    g.ask(anchors=(gradient_of(g.inputs[operand]),))
