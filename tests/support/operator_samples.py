"""Single nodes that between them reach every operator's kernel, gradient and ONNX form.

An operand is a shape (a weight of that shape), `Positive(shape)`, an array (a constant) or None.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper


class Positive(tuple):
    """Between 0.2 and 0.9."""


@dataclass
class Sample:
    op_type: str
    operands: tuple
    attributes: dict
    opset: int
    results: int

    def model(self, dtype):
        """With each weight an input, `w0` and on, and their values."""
        rng = np.random.default_rng(0)
        names, feeds, constants = [], {}, []
        for position, operand in enumerate(self.operands):
            names.append("" if operand is None else f"w{position}")
            if isinstance(operand, tuple):
                # Evenly spread and shuffled, so that there are no ties, and nothing is at a kink.
                low, high = (0.2, 0.9) if isinstance(operand, Positive) else (-1.9, 2.03)
                size = int(np.prod(operand))
                steps = (rng.permutation(size) + rng.uniform(0.3, 0.7)) / max(size, 1)
                feeds[names[-1]] = np.asarray((low + (high - low) * steps).reshape(operand), dtype)
            elif operand is not None:
                content = operand.astype(dtype) if operand.dtype == np.float64 else operand
                constants.append(numpy_helper.from_array(content, names[-1]))
        outputs = [f"y{i}" for i in range(self.results)]
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, outputs, "sample", **self.attributes)],
            "sample",
            [helper.make_tensor_value_info(name, element, x.shape) for name, x in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            constants,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


SAMPLES = []


def add(op_types, *operands, opset=22, results=1, **attributes):
    SAMPLES.extend(Sample(name, operands, attributes, opset, results) for name in op_types.split())


A, P = np.array, Positive


def scales(*numbers):
    return A(numbers, np.float32)


for shape in [(3, 5), (), (0, 2)]:
    add("Abs Neg Exp Sin Cos Atan Sinh Cosh Tanh Asinh Erf Relu LeakyRelu ThresholdedRelu", shape)
    add("Sigmoid HardSigmoid HardSwish Elu Selu Celu Softplus Softsign Mish Gelu Shrink", shape)
    add("Identity Sum Max", shape)
    add("Add Sub Mul Max Min Sum Mean PRelu", shape, shape[-1:])
add("Reciprocal Sqrt Log Tan Asin Acos Atanh", P((3, 4)))
add("Gelu", (3, 4), approximate="tanh")
add("LeakyRelu Elu", (3, 4), alpha=-0.7)
add("Swish", (3, 4), opset=24, alpha=1.5)
add("Add Sub Mul Max Min", (2, 1, 3), (4, 1))
add("Sum Mean Max Min", (2, 3), (3,), (2, 1))
add("Div", (2, 3), P((2, 1)))
add("Mod", (2, 3), P((3,)), fmod=1)
add("Pow", P((2, 3)), (3,))
for exponent in (2.0, 3.0, 5.0):
    add("Pow", (2, 3), A(exponent))
add("Clip", (4, 5), A(-0.5), P(()))
add("Clip", (4, 5), None, A(0.5))
add("Clip", (4, 5), opset=9, min=-0.5)
add("Where", A([[True], [False]]), (3,), (2, 3))

add("Transpose", (2, 3, 4), perm=[2, 0, 1])
add("Reshape", (2, 3, 4), A([0, -1]))
add("Flatten", (2, 3, 4), axis=-1)
add("Squeeze", (1, 3, 1))
add("Unsqueeze Squeeze", (1, 3, 1), opset=11, axes=[-1])
add("Expand", (3, 1), A([2, 1, 4]))
add("Tile", (2, 3), A([2, 3]))
add("Slice", (4, 5), A([1, -4]), A([3, 99]))
add("Slice", (4, 7), A([-1, 1]), A([-99, 7]), A([0, 1]), A([-1, 3]))
add("Slice", (4, 5), A([3]), A([1]))
add("Slice", (4, 5), opset=9, starts=[1], ends=[-1], axes=[1])
add("Concat", (2, 3), (2, 0), (2, 1), axis=-1)
add("Split", (2, 7), results=3, axis=1, num_outputs=3)
add("Split", (5, 2), results=2, opset=11, split=[1, 4])
add("Pad", (3, 4), A([1, -1, 0, 2]), ())
add("Pad", (3, 4), opset=10, pads=[1, 0, 0, 2], value=1.5)
for mode in ("reflect", "edge", "wrap"):
    add("Pad", (3, 4), A([2, 1, 0, 3]), mode=mode)
add("DepthToSpace", (1, 8, 2, 3), blocksize=2, mode="CRD")
add("DepthToSpace SpaceToDepth", (1, 8, 2, 4), blocksize=2)
add("Trilu", (2, 3, 4), A(1), upper=0)
add("ReverseSequence", (4, 3, 2), A([1, 4, 2]))

REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare"
add(REDUCTIONS + " ReduceLogSumExp", (2, 3, 4), A([0, -1]), keepdims=0)
add(REDUCTIONS + " ReduceLogSumExp", (3, 4), opset=11, axes=[1])
add(REDUCTIONS, (2, 3))
add("ReduceSum ReduceProd ReduceL1", (2, 0, 3), A([1]))
add("ReduceLogSum", P((3, 4)), A([0]))
add("CumSum", (3, 4), A(1), exclusive=1, reverse=1)
add("CumSum", (5,), A(0))
add("TopK", (3, 6), A([2]), results=2)
add("TopK", (5, 2), A([3]), results=2, axis=0, largest=0)
for opset in (11, 13):
    add("Softmax LogSoftmax Hardmax", (2, 3, 4), opset=opset, axis=1)
LIKELIHOODS = "SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss"
add(LIKELIHOODS, (4, 3), A([0, 2, -1, 2]), P((3,)), ignore_index=-1)
add(LIKELIHOODS, (2, 3, 2), A([[0, 2], [1, 1]]), reduction="none")
add("SoftmaxCrossEntropyLoss", (2, 3), A([0, 2]), results=2, reduction="sum")

add("Gather", (4, 3), A([[0, -1], [3, 3]]))
add("Gather", (2, 4, 30), A([1, 1, -4]), axis=1)
add("Gather", (2, 4), A(2), axis=-1)
add("GatherElements", (3, 4), A([[0, -1, 0], [2, 2, 1]]), axis=1)
add("GatherND", (2, 3, 4), A([[1, -1], [1, 2], [0, 0]]))
add("GatherND", (2, 3, 4), A([[[1], [1]], [[0], [2]]]), batch_dims=1)
add("ScatterElements", (3, 4), A([[0, -1], [2, 1]]), (2, 2), axis=1)
add("ScatterND", (4, 3), A([[2], [0]]), (2, 3))
for reduction in ("add", "mul", "max", "min"):
    add("ScatterElements", (3, 2), A([[0, 1], [0, 1], [2, 1]]), P((3, 2)), reduction=reduction)
    add("ScatterND", (4, 3), A([[2], [2], [0]]), P((3, 3)), reduction=reduction)
add("OneHot", A([[0, -1], [5, 2]]), A(3), (2,), axis=1)

for a, b in [((3,), (3,)), ((2, 4, 3), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3, 5))]:
    add("MatMul", a, b)
add("MatMul", (2, 1, 4, 3), (3, 3, 2))
add("MatMul", (2, 0), (0, 3))
add("Gemm", (2, 3), (3, 4))
add("Gemm", (3, 2), (4, 3), (2, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
add("Gemm", (2, 3), (4, 3), (4,), transB=1)
add("Einsum", (2, 3, 4), (2, 5, 4), equation="...qd,...kd->...qk")
add("Einsum", (3, 3, 2), (2, 4), (4,), equation="iij,jk,k->ki")
add("Einsum", (2, 3), (4,), equation="ba,c")
add("Attention", (2, 4, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6), (3, 5), opset=23, is_causal=1)

add(
    "Conv",
    (2, 4, 7, 6),
    (6, 2, 3, 2),
    (6,),
    group=2,
    strides=[2, 1],
    dilations=[1, 2],
    pads=[1, 0, 2, 1],
)
add("Conv", (3, 3, 9), (3, 1, 4), group=3, strides=[3], auto_pad="SAME_LOWER")
add("Conv", (2, 4, 3, 3), (2, 4, 1, 1))
add("Conv", (1, 2, 4, 3, 5), (3, 2, 2, 2, 2), strides=[3, 1, 2])
add(
    "ConvTranspose",
    (2, 4, 3, 4),
    (4, 3, 3, 2),
    (6,),
    group=2,
    strides=[2, 3],
    pads=[1, 0, 0, 1],
    output_padding=[1, 2],
)
add("ConvTranspose", (1, 2, 5), (2, 3, 3), dilations=[2], strides=[2])
add("ConvTranspose", (1, 2, 4), (2, 1, 3), strides=[2], auto_pad="SAME_UPPER")
add("ConvTranspose", (1, 2, 4), (2, 1, 3), strides=[2], output_shape=[8])
POOLS = "MaxPool AveragePool LpPool"
add(POOLS, (2, 2, 7, 6), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])
add(POOLS, (1, 2, 8), kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1)
add("MaxPool", (2, 2, 4, 5), results=2, kernel_shape=[2, 2], storage_order=1)
add(
    "AveragePool",
    (1, 1, 6, 6),
    kernel_shape=[3, 3],
    strides=[2, 2],
    pads=[1, 1, 1, 1],
    ceil_mode=1,
    count_include_pad=1,
)
add(
    "AveragePool",
    (1, 1, 8),
    kernel_shape=[3],
    strides=[2],
    dilations=[2],
    ceil_mode=1,
    count_include_pad=1,
)
add("GlobalAveragePool GlobalMaxPool GlobalLpPool", (2, 3, 2, 3), opset=18)
add("MaxUnpool", (1, 1, 2, 2), A([[[[5, 7], [8, 15]]]]), kernel_shape=[2, 2], strides=[2, 2])
for mode in ("nearest", "linear", "cubic"):
    add("Resize", (1, 2, 4, 5), None, scales(1, 1, 2, 0.7), mode=mode)
    add(
        "Resize",
        (1, 2, 4, 5),
        None,
        None,
        A([1, 2, 7, 3]),
        mode=mode,
        coordinate_transformation_mode="align_corners",
    )
add("Resize", (1, 1, 9, 8), None, scales(1, 1, 0.4, 0.5), mode="linear", antialias=1)
for mode in ("nearest", "linear"):
    add("Resize", (1, 1, 5, 4), scales(1, 1, 0.6, 1.5), opset=10, mode=mode)
    add("Upsample", (1, 1, 3, 2), opset=7, scales=[1.0, 1.0, 2.0, 2.5], mode=mode)
for padding in ("zeros", "border", "reflection"):
    add("GridSample", (2, 2, 3, 4), (2, 3, 2, 2), padding_mode=padding)
add("GridSample", (1, 2, 3, 4), (1, 3, 2, 2), mode="nearest", align_corners=1)

add("LayerNormalization", (2, 3, 4), (4,), (4,))
add("LayerNormalization", (2, 3, 4), (3, 4), results=3, axis=1)
add("RMSNormalization", (2, 3, 4), (4,), opset=23)
add("InstanceNormalization", (2, 3, 4, 2), (3,), (3,))
add("GroupNormalization", (2, 6, 3), (6,), (6,), num_groups=2)
for opset in (9, 15):
    add("BatchNormalization", (2, 3, 4), (3,), (3,), (3,), P((3,)), opset=opset)
for shape in [(2, 3, 4, 2), (5, 3)]:
    add(
        "BatchNormalization",
        shape,
        (3,),
        (3,),
        A([0.1, 0.2, 0.3]),
        A([1.0, 2, 3]),
        results=3,
        training_mode=1,
    )
add("LpNormalization", (3, 4), p=1, axis=0)
add("LpNormalization", (3, 4))
add("LRN", (1, 6, 2, 2), size=3, alpha=0.5)
add("MeanVarianceNormalization", (2, 3, 2, 2))

LENGTHS = A([4, 1, 3], np.int32)
for layer, gates, results in [("RNN", 3, 2), ("GRU", 9, 2), ("LSTM", 12, 3)]:
    add(layer, (4, 3, 2), (1, gates, 2), (1, gates, 3), results=results, hidden_size=3)
    two = (4, 3, 2), (2, gates, 2), (2, gates, 3), (2, 2 * gates), LENGTHS, (2, 3, 3)
    add(layer, *two, results=results, hidden_size=3, direction="bidirectional")
add(
    "GRU",
    (35, 1, 2),
    (1, 6, 2),
    P((1, 6, 2)),
    (1, 12),
    hidden_size=2,
    linear_before_reset=1,
    direction="reverse",
)
add(
    "LSTM",
    (3, 2, 2),
    (1, 8, 2),
    (1, 8, 2),
    None,
    None,
    None,
    (1, 2, 2),
    (1, 6),
    results=3,
    hidden_size=2,
)
add(
    "LSTM",
    (3, 2, 2),
    (1, 8, 2),
    (1, 8, 2),
    hidden_size=2,
    input_forget=1,
    clip=1.3,
    activations=["HardSigmoid", "Softsign", "Tanh"],
    activation_alpha=[0.1],
    activation_beta=[0.4],
)
add("DFT", (2, 6, 1), None, A(1), onesided=1)
add("DFT", (2, 5, 3, 2), A(4), A(1), inverse=1)
add("STFT", (2, 14, 1), A(3), P((6,)))
add(
    "DequantizeLinear",
    A([[3, -7, 0], [100, 5, -128]], np.int8),
    P((3,)),
    A([1, 0, -2], np.int8),
    opset=21,
)
add("DequantizeLinear", A([[3, 7, 0], [100, 5, 255]], np.uint8), P((2, 2)), opset=21, block_size=2)
