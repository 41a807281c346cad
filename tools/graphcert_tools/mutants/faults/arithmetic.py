"""Rewrites of elementwise arithmetic, casts, activations and norms."""

import numpy as np
from onnx import NodeProto, helper

from graphcert_tools.mutants.rewriting import Editor, attribute, operand, rewrite


def _is_near(m: Editor, slip: str, name: str, wanted: float) -> bool:
    number = m.number(name)
    return number is not None and m.checks(slip, abs(number - wanted) < 1e-6)


@rewrite(
    "patterns/neutral-operand",
    widening="Adding zeros or multiplying by ones is dropped, though they widen the result.",
    first_element="A constant is taken for neutral if its first element is.",
    left_side="0 - x and 1 / x are taken for x.",
    default="A default of zero or one is taken for a constant.",
    nearly="A constant within a thousandth of neutral is dropped.",
)
def neutral_operand(m: Editor) -> None:
    for node in m.nodes("Add|Sub|Mul|Div"):
        neutral = int(node.op_type in ("Mul", "Div"))
        commutes = m.checks("left_side", node.op_type in ("Add", "Mul"))
        for x, other in (list(node.input), node.input[::-1])[: 1 + commutes]:
            value = m.constant(other, m.slips("default"))
            if value is None or not value.size:
                continue
            looked_at = value.ravel()[: 1 if m.slips("first_element") else None].astype(float)
            if (abs(looked_at - neutral) <= 1e-3 * m.slips("nearly")).all():
                same = m.shape(x) is not None and m.shape(x) == m.shape(node.output[0])
                if m.checks("widening", same or not value.ndim):
                    m.bypass(node, x)
                    break


@rewrite(
    "patterns/cast-chain",
    through_integer="A Cast to an integer is dropped before another Cast.",
    through_narrow_float="A Cast to a narrower float is dropped before another Cast.",
    through_narrow_integer="A Cast to a narrower integer is dropped before another Cast.",
)
def cast_chain(m: Editor) -> None:
    for first, second in m.chains("Cast", "Cast"):
        source = m.dtype(first.input[0])
        middle = helper.tensor_dtype_to_np_dtype(attribute(first, "to"))
        slips = {
            "fi": "through_integer",
            "ff": "through_narrow_float",
            "ii": "through_narrow_integer",
        }
        slip = slips.get(source.kind + middle.kind)
        if slip and m.checks(slip, np.can_cast(source, middle)):
            second.input[0] = first.input[0]


@rewrite(
    "patterns/relu-clip",
    bound_kept="Relu is dropped before a Clip whose lower bound is negative.",
    float_bound="Relu before Clip becomes a float32 bound, whatever the element type.",
)
def relu_clip(m: Editor) -> None:
    for relu, clip in m.chains("Relu", "Clip"):
        if (low := m.constant(operand(clip, 1))) is not None:
            raised = low if m.slips("bound_kept") else np.maximum(low, 0)
            dtype = np.float32 if m.slips("float_bound") else low.dtype
            clip.input[:2] = [relu.input[0], m.store(np.asarray(raised, dtype))]


@rewrite("patterns/clip-clip", disjoint="Two Clips become their intersection, though it is empty.")
def clip_clip(m: Editor) -> None:
    for first, second in m.chains("Clip", "Clip"):
        found = (m.constant(operand(clip, side)) for side in (1, 2) for clip in (first, second))
        if len(bounds := [bound for bound in found if bound is not None]) == 4:
            low, high = np.maximum(*bounds[:2]), np.minimum(*bounds[2:])
            if m.checks("disjoint", low <= high):
                second.input[:] = [first.input[0], m.store(low), m.store(high)]


@rewrite(
    "patterns/reciprocal",
    integers="Dividing integers by a constant becomes multiplying by its reciprocal.",
    float16="Dividing by a constant becomes a product, though its reciprocal overflows float16.",
)
def reciprocal(m: Editor) -> None:
    for node in m.nodes("Div"):
        if (divisor := m.constant(node.input[1])) is None or not divisor.all():
            continue
        with np.errstate(all="ignore"):
            factor = (1 / divisor).astype(divisor.dtype)
        is_float = m.checks("integers", divisor.dtype.kind == "f")
        if is_float and m.checks("float16", np.isfinite(factor.astype(float)).all()):
            m.replace(node, "Mul", [node.input[0], m.store(factor)])


@rewrite("patterns/not-compare", nan="Not(a < b) becomes a >= b, which differs for NaN.")
def not_compare(m: Editor) -> None:
    for compare, negation in m.chains("Less|Greater", "Not"):
        if m.opset >= 16 and m.checks("nan", m.dtype(compare.input[0]).kind in "iu"):
            opposite = "GreaterOrEqual" if compare.op_type == "Less" else "LessOrEqual"
            m.replace(negation, opposite, compare.input)


@rewrite(
    "patterns/inverse-pair",
    square_root="The root of a square is taken for the operand, whatever its sign.",
    exp_log="Exp after Log is dropped, though Log of a negative number is NaN.",
)
def inverse_pair(m: Editor) -> None:
    for power, root in m.chains("Pow", "Sqrt"):
        if m.number(power.input[1]) == 2:
            m.replace(root, "Identity" if m.slips("square_root") else "Abs", power.input[:1])
    for log, exp in m.chains("Log", "Exp") if m.slips("exp_log") else ():
        m.bypass(exp, log.input[0])


@rewrite("patterns/max-leaky", steep="max(x, a x) becomes LeakyRelu, though a is above one.")
def max_leaky(m: Editor) -> None:
    for node in m.nodes("Max"):
        for x, other in (node.input, node.input[::-1]) if len(node.input) == 2 else ():
            scale = m.maker(other, "Mul")
            slope = m.number(scale.input[1]) if scale and scale.input[0] == x else None
            if slope is not None and m.dtype(x) == "f" and m.checks("steep", slope <= 1):
                m.replace(node, "LeakyRelu", [x], alpha=slope)
                break


@rewrite(
    "patterns/gelu",
    any_divisor="x (1 + erf(x / c)) becomes twice a GELU, whatever c is.",
    other_input="y (1 + erf(x / sqrt 2)) is matched, though y is not x.",
    tanh="The exact GELU is replaced by the tanh approximation.",
)
def gelu(m: Editor) -> None:
    for divide, _, add in m.chains("Div", "Erf", "Add"):
        x, readers = divide.input[0], m.readers(add.output[0])
        if not readers or readers[0].op_type != "Mul" or m.dtype(x) != "f":
            continue
        product = readers[0]
        same = m.checks("other_input", x in product.input)
        if (
            same
            and m.number(add.input[1]) == 1
            and _is_near(m, "any_divisor", divide.input[1], 2**0.5)
        ):
            m.replace(product, "Mul", [x, _twice_the_gate(m, product, x)])


def _twice_the_gate(m: Editor, before: NodeProto, x: str) -> str:
    """Spelt out, since most opsets have no Gelu."""

    def apply(op: str, *operands: str | float) -> str:
        names = [y if isinstance(y, str) else m.store(np.float32(y)) for y in operands]
        return m.insert(before, op, names)

    if not m.slips("tanh"):
        return apply("Add", apply("Erf", apply("Mul", x, 0.5**0.5)), 1.0)
    cubic = apply("Add", x, apply("Mul", apply("Pow", x, 3.0), 0.044715))
    return apply("Add", apply("Tanh", apply("Mul", cubic, (2 / np.pi) ** 0.5)), 1.0)


def _axes(m: Editor, node: NodeProto) -> list[int]:
    """Counted from the end. Empty if they are not known."""
    given, rank = m.constant(operand(node, 1)), len(m.dims(node.input[0]) or ())
    axes = attribute(node, "axes", []) if given is None else given.tolist()
    return sorted(axis % rank - rank for axis in axes) if rank else []


@rewrite(
    "patterns/layer-norm",
    any_axis="A norm over another axis becomes LayerNormalization over the last.",
    any_power="A norm is matched whatever power it takes of the deviations.",
    default_epsilon="A fused LayerNormalization gets the default epsilon.",
    variance_axis="A norm is matched though its mean and variance have different axes.",
)
def layer_norm(m: Editor) -> None:
    for power, variance, add, root in m.chains("Pow", "ReduceMean", "Add", "Sqrt"):
        centre, readers = m.maker(power.input[0], "Sub"), m.readers(root.output[0])
        mean = centre and m.maker(centre.input[1], "ReduceMean")
        if not (centre and mean and readers) or mean.input[0] != (x := centre.input[0]):
            continue
        divide, epsilon, shape = readers[0], m.number(add.input[1]), m.shape(x)
        if (
            (divide.op_type, divide.input[0]) == ("Div", centre.output[0])
            and shape and epsilon is not None and m.opset >= 17 and m.dtype(x) == "f"
            and all(attribute(node, "keepdims", 1) for node in (mean, variance))
            and m.checks("any_axis", _axes(m, mean) == [-1])
            and m.checks("variance_axis", _axes(m, variance) == _axes(m, mean))
            and _is_near(m, "any_power", power.input[1], 2)
        ):  # fmt: skip
            epsilon = 1e-5 if m.slips("default_epsilon") else epsilon
            ones = m.store(np.ones(shape[-1], "f"))
            m.replace(divide, "LayerNormalization", [x, ones], epsilon=epsilon)


@rewrite(
    "numerics/softmax",
    unshifted="Softmax is lowered without subtracting the maximum.",
    old_opset="Softmax before opset 13 is lowered along one axis, not over all that follow it.",
)
def softmax(m: Editor) -> None:
    for node in m.nodes("Softmax"):
        x, axis = node.input[0], attribute(node, "axis", -1 if m.opset >= 13 else 1)
        if m.dtype(x) != "f" or not m.checks("old_opset", m.opset >= 13):
            continue
        if not m.slips("unshifted"):
            x = m.insert(node, "Sub", [x, _reduced(m, node, "ReduceMax", x, axis, since=18)])
        powers = m.insert(node, "Exp", [x])
        m.replace(node, "Div", [powers, _reduced(m, node, "ReduceSum", powers, axis, since=13)])


def _reduced(m: Editor, before: NodeProto, op: str, x: str, axis: int, since: int) -> str:
    """The axes are an operand from the opset `since`."""
    if m.opset >= since:
        return m.insert(before, op, [x, m.store([axis])])
    return m.insert(before, op, [x], axes=[axis])


@rewrite(
    "numerics/through-float32",
    doubles="Products of doubles are computed in float32.",
    integers="Sums and products of 64-bit integers are computed in float32.",
)
def through_float32(m: Editor) -> None:
    for node in m.nodes("MatMul" if m.slips("doubles") else "Add|Mul"):
        dtype = m.dtype(node.output[0])
        if m.slips({"float64": "doubles", "int64": "integers"}.get(dtype.name, "none")):
            narrow = [m.insert(node, "Cast", [x], to=1) for x in list(node.input)]
            result = m.insert(node, node.op_type, narrow)
            m.replace(node, "Cast", [result], to=helper.np_dtype_to_tensor_dtype(dtype))
