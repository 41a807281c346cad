"""Rewrites of matrix products and convolutions."""

import numpy as np
from onnx import NodeProto, numpy_helper

from graphcert_tools.mutants.rewriting import Editor, attribute, operand, rewrite


def _are_matrices(m: Editor, *names: str) -> bool:
    return m.opset >= 11 and all(len(m.dims(x) or ()) == 2 and m.dtype(x) == "f" for x in names)


@rewrite("patterns/transpose-into-gemm", perm_unread="Any Transpose before a MatMul is transA.")
def transpose_into_gemm(m: Editor) -> None:
    for transpose, product in m.chains("Transpose", "MatMul"):
        operands = [transpose.input[0], product.input[1]]
        swaps = attribute(transpose, "perm", [1, 0]) == [1, 0]
        if _are_matrices(m, *operands) and m.checks("perm_unread", swaps):
            m.replace(product, "Gemm", operands, transA=1)


@rewrite(
    "patterns/matmul-add",
    widening="MatMul and Add become Gemm, though the addend widens the product.",
    batched="MatMul and Add become Gemm, though the left operand has a batch axis.",
)
def matmul_add(m: Editor) -> None:
    for product, add in m.chains("MatMul", "Add"):
        a, b = product.input
        shape = m.shape(product.output[0])
        keeps_shape = m.checks("widening", shape is not None and m.shape(add.output[0]) == shape)
        if keeps_shape and _are_matrices(m, b) and m.checks("batched", _are_matrices(m, a)):
            m.replace(add, "Gemm", [a, b, add.input[1]])


@rewrite(
    "patterns/gemm-sum",
    beta_kept="A sum becomes the bias of a Gemm that had none, and meets its old beta.",
    bias_replaced="A sum becomes the bias of a Gemm that already has one.",
)
def gemm_sum(m: Editor) -> None:
    for gemm, add in m.chains("Gemm", "Add|Sum"):
        shape = m.shape(gemm.output[0])
        if len(add.input) != 2 or shape is None or m.shape(add.output[0]) != shape:
            continue
        if m.checks("bias_replaced", not operand(gemm, 2)):
            kept = {a.name: attribute(gemm, a.name) for a in gemm.attribute}
            kept |= {} if m.slips("beta_kept") else {"beta": 1.0}
            m.replace(add, "Gemm", [*gemm.input[:2], add.input[1]], **kept)


@rewrite(
    "patterns/scale-into-matmul",
    shared_weight="A factor is folded into a weight that another node reads too.",
    default_weight="A factor is folded into a default that a feed may override.",
    inner_output="A factor is folded into a product that is also an output.",
    inner_reader="A factor is folded into a product that another node reads too.",
)
def scale_into_matmul(m: Editor) -> None:
    for product, scale in m.chains("MatMul", "Mul", private=False):
        inner, name = product.output[0], product.input[1]
        weight, factor = m.constant(name, m.slips("default_weight")), m.number(scale.input[1])
        if weight is None or factor is None or weight.dtype != "f":
            continue
        if not m.checks("inner_output", not m.is_output(inner)):
            continue
        if not m.checks("inner_reader", len(m.readers(inner)) == 1):
            continue
        scaled = weight * np.float32(factor)
        if m.slips("shared_weight") and m.constant(name) is not None:
            for tensor in (t for t in m.graph.initializer if t.name == name):
                tensor.CopyFrom(numpy_helper.from_array(scaled, name))
        if not m.slips("shared_weight") or m.maker(name, "Constant"):
            product.input[1] = m.store(scaled)
        m.bypass(scale, inner)


def _scale_channels(m: Editor, conv: NodeProto, gain: np.ndarray, shift: np.ndarray) -> bool:
    """Make the Conv give `gain * conv + shift`, if its operands are constants."""
    weight = m.constant(conv.input[1])
    bias = m.constant(conv.input[2]) if operand(conv, 2) else np.float32(0)
    if weight is None or bias is None or weight.dtype != "f":
        return False
    gain = np.broadcast_to(gain.ravel(), len(weight))
    bias = (bias if m.slips("bias_unscaled") else bias * gain) + shift.ravel()
    scaled = weight * gain.reshape(-1, *[1] * (weight.ndim - 1))
    conv.input[1:] = [
        m.store(np.broadcast_to(x, s).astype("f"))
        for x, s in ((scaled, weight.shape), (bias, gain.shape))
    ]
    return True


@rewrite(
    "patterns/conv-mul",
    any_axis="A factor with one number for each channel is folded, whichever axis it lies along.",
    bias_unscaled="A factor is folded into a Conv's weight, and not into its bias.",
)
def conv_mul(m: Editor) -> None:
    for conv, scale in m.chains("Conv", "Mul"):
        gain, shape = m.constant(scale.input[1]), m.shape(conv.output[0])
        if gain is None or shape is None or m.shape(scale.output[0]) != shape:
            continue
        aligned = (1,) * (len(shape) - gain.ndim) + gain.shape
        by_channel = gain.size == shape[1] and m.checks("any_axis", aligned[1] == gain.size)
        if (by_channel or gain.size == 1) and _scale_channels(m, conv, gain, np.zeros(1)):
            m.bypass(scale, conv.output[0])


@rewrite(
    "patterns/conv-batch-norm",
    default_epsilon="BatchNormalization is folded into a Conv with the default epsilon.",
    training="A training BatchNormalization is folded by its running statistics.",
)
def conv_batch_norm(m: Editor) -> None:
    for conv, norm in m.chains("Conv", "BatchNormalization"):
        known = [value for name in norm.input[1:] if (value := m.constant(name)) is not None]
        unread = not any(m.readers(name) or m.is_output(name) for name in norm.output[1:] if name)
        if len(known) == 4 and unread and m.checks("training", len(norm.output) == 1):
            scale, bias, mean, variance = known
            epsilon = 1e-5 if m.slips("default_epsilon") else attribute(norm, "epsilon", 1e-5)
            gain = scale / np.sqrt(variance + epsilon)
            if _scale_channels(m, conv, gain, bias - mean * gain):
                m.bypass(norm, conv.output[0])


@rewrite(
    "patterns/pad-into-window",
    max_pool="Zero padding is folded into MaxPool, which pads with minus infinity.",
    average_pool="Zero padding is folded into an AveragePool that does not count its padding.",
    crop="Negative padding is folded into a Conv.",
    any_mode="Edge and reflect padding are folded as if they were zeros.",
    any_value="Padding with another constant is folded as if it were zeros.",
    pads_replaced="The Conv's own padding is lost when more is folded in.",
    auto_pad="Padding is folded into a Conv whose auto_pad overrides it.",
)
def pad_into_window(m: Editor) -> None:
    for pad, window in m.chains("Pad", "Conv|MaxPool|AveragePool"):
        amounts = m.constant(operand(pad, 1))
        if amounts is None or operand(pad, 3) or amounts.reshape(2, -1)[:, :2].any():
            continue
        spatial = amounts.reshape(2, -1)[:, 2:].ravel()
        fill = m.constant(pad.input[2]) if operand(pad, 2) else np.zeros(())
        own = 0 if m.slips("pads_replaced") else np.array(attribute(window, "pads", 0))
        is_conv = window.op_type == "Conv"
        takes_zeros = is_conv or m.slips("max_pool" if "Max" in window.op_type else "average_pool")
        fits = is_conv or (own + spatial < np.tile(attribute(window, "kernel_shape"), 2)).all()
        if (
            takes_zeros
            and fits
            and m.checks("crop", spatial.min() >= 0)
            and m.checks("any_mode", attribute(pad, "mode", b"constant") == b"constant")
            and m.checks("any_value", fill is not None and not fill.any())
            and m.checks("auto_pad", attribute(window, "auto_pad", b"NOTSET") == b"NOTSET")
        ):
            window.input[0] = pad.input[0]
            if attribute(window, "auto_pad", b"NOTSET") == b"NOTSET":
                m.set(window, pads=(own + spatial).tolist())
