"""Model-local functions and nested scopes, where a name or an attribute can get lost."""

from collections.abc import Callable
from typing import Any

from onnx import AttributeProto, helper

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.graph_builder import GraphBuilder, Ref
from graphcert.cases.registry import case
from graphcert.suite._parts import (
    EXPOSED,
    F32,
    SQUARE,
    both_ways,
    by_name,
    expose,
    if_else,
    local_function,
    loop,
    mixed,
    numbers,
    temporary,
)

Call = Callable[..., Any]


def _forward(b: GraphBuilder, **attributes: str) -> None:
    """Give the latest node float attributes that refer to the function's own."""
    for name, source in attributes.items():
        b.nodes[-1].attribute.add(name=name, ref_attr_name=source, type=AttributeProto.FLOAT)


def _with_attributes(g: CaseBuilder, name: str, attributes: list[str], build: Call) -> Call:
    body = g.subgraph()
    body.output(build(body, body.parameter(None, F32, SQUARE)))
    return g.function(name, body, attributes)


def _gate(g: CaseBuilder) -> Call:
    def build(b: GraphBuilder, x: Ref) -> Ref:
        result: Ref = b.HardSigmoid(x)
        _forward(b, alpha="slope", beta="offset")
        return result

    return _with_attributes(g, "Gate", ["slope", "offset"], build)


def _attribute_differs_by_call(g: CaseBuilder, h: Ref) -> Ref:
    gate = _gate(g)
    return _pair(g, gate(h, slope=0.3, offset=0.4), gate(h, slope=0.1, offset=0.4))


def _pair(g: GraphBuilder, a: Ref, b: Ref) -> Ref:
    result: Ref = g.Concat(a, b, axis=0)
    return result


def _passed_on(g: CaseBuilder, h: Ref, slope: str, offset: str) -> Ref:
    gate = _gate(g)

    def build(b: GraphBuilder, x: Ref) -> Ref:
        result: Ref = gate(b.Neg(x), on=b)
        _forward(b, slope=slope, offset=offset)
        return result

    outer = _with_attributes(g, "Outer", [slope, offset], build)
    return _pair(g, outer(h, **{slope: 0.3, offset: 0.6}), outer(h, **{slope: 0.1, offset: 0.2}))


def _attribute_renamed(g: CaseBuilder, h: Ref) -> Ref:
    return _passed_on(g, h, "gain", "shift")


def _attribute_names_swapped(g: CaseBuilder, h: Ref) -> Ref:
    return _passed_on(g, h, "offset", "slope")


def _attribute_left_out(g: CaseBuilder, h: Ref) -> Ref:
    """The op's own default applies, not the value from the call before."""
    gate = _gate(g)
    return _pair(g, gate(h, slope=0.4, offset=0.1), gate(h, slope=0.4))


def _attribute_has_a_default(g: CaseBuilder, h: Ref) -> Ref:
    gate, function = _gate(g), g.shared.functions["Gate"]
    function.attribute.remove("offset")
    function.attribute_proto.append(helper.make_attribute("offset", 0.25))
    return _pair(g, gate(h, slope=0.4), gate(h, slope=0.4, offset=0.75))


def _attribute_used_in_a_branch(g: CaseBuilder, h: Ref) -> Ref:
    def build(b: GraphBuilder, x: Ref) -> Ref:
        def leaky(branch: GraphBuilder) -> Ref:
            result: Ref = branch.Elu(x)
            _forward(branch, alpha="leak")
            return result

        return if_else(b, b.Less(b.ReduceMin(x, keepdims=0), 0.0), leaky, lambda c: c.Neg(x))

    choose = _with_attributes(g, "Choose", ["leak"], build)
    return _pair(g, choose(h, leak=0.3), choose(h, leak=0.7))


def _block(g: CaseBuilder, h: Ref) -> Call:
    return local_function(g, "Block", [h], lambda b, x: [b.Tanh(mixed(b, x))])


def _called_in_a_branch(g: CaseBuilder, h: Ref) -> Ref:
    block = _block(g, h)
    return if_else(g, both_ways(g), lambda b: block(h, on=b), lambda b: block(b.Neg(h), on=b))


def _called_in_a_loop(g: CaseBuilder, h: Ref) -> Ref:
    block = _block(g, h)
    return loop(g, 3, [block(h)], lambda b, x: [b.Add(block(x, on=b), h)])[0]


def _holds_a_loop(g: CaseBuilder, h: Ref) -> Ref:
    """The loop reads the function's parameter, which has another name at each call."""
    repeat = local_function(
        g, "Repeat", [h], lambda b, x: loop(b, 2, [x], lambda c, y: [c.Sub(c.Sin(y), x)])
    )
    return _pair(g, repeat(h), repeat(mixed(g, h)))


def _nested_calls(g: CaseBuilder, h: Ref) -> Ref:
    block = _block(g, h)
    twice = local_function(g, "Twice", [h], lambda b, x: [b.Add(block(block(x, on=b), on=b), x)])
    result: Ref = twice(twice(block(h)))
    return result


def _inner_name_is_used_outside(g: CaseBuilder, h: Ref) -> Ref:
    outer = g.Sin(h, out="t")
    block = local_function(g, "Block", [h], lambda b, x: [b.Mul(b.Tanh(x, out="t"), x)])
    return _pair(g, block(block(outer)), outer)


def _arguments_have_each_others_names(g: CaseBuilder, h: Ref) -> Ref:
    """Renaming a to b and then b to a, one after the other, makes both a."""
    body = g.subgraph()
    body.output(
        body.Sub(body.Tanh(body.parameter("a", F32, SQUARE)), body.parameter("b", F32, SQUARE))
    )
    a, b = g.Sin(h, out="a"), g.Cos(h, out="b")
    result: Ref = g.function("Difference", body)(b, a)
    return result


def _results_have_each_others_names(g: CaseBuilder, h: Ref) -> Ref:
    both = local_function(g, "Both", [h], lambda b, x: [b.Sin(x, out="p"), b.Cos(x, out="q")])
    return _pair(g, *both(h, out=["q", "p"]))


def _result_unused_at_one_call(g: CaseBuilder, h: Ref) -> Ref:
    def build(b: GraphBuilder, x: Ref) -> list[Ref]:
        first = b.Sin(x)
        return [first, b.Exp(first)]

    both = local_function(g, "Both", [h], build)
    return _pair(g, both(h)[1], both(g.Neg(h))[0])


def _parameter_unused(g: CaseBuilder, h: Ref) -> Ref:
    last = local_function(g, "Last", [h, h, h], lambda b, x, _, z: [b.Sub(z, x)])
    result: Ref = last(h, g.Sin(h), g.Cos(h))
    return result


def _optional_argument_left_out(g: CaseBuilder, h: Ref) -> Ref:
    low = g.const(-0.2, F32)
    limit = local_function(g, "Limit", [h, low, low], lambda b, x, lo, hi: [b.Clip(x, lo, hi)])
    return _pair(g, limit(h, None, low), limit(h, low, g.const(0.3, F32)))


def _called_with_other_shapes(g: CaseBuilder, h: Ref) -> Ref:
    """A body that is specialised for its first call is wrong for the second."""
    body = g.subgraph()
    x = body.parameter(None, F32, [None, None])
    body.output(body.Div(x, body.CastLike(body.Shape(x, start=1), x)))
    scaled, wide = g.function("Scaled", body), g.Reshape(h, [2, 8])
    return _pair(g, scaled(h, types=[h.type]), g.Reshape(scaled(wide, types=[wide.type]), [4, 4]))


def _called_with_a_constant(g: CaseBuilder, h: Ref) -> Ref:
    """Folding one call's constant into the shared body spoils the other call."""
    product = local_function(g, "Product", [h, h], lambda b, x, y: [b.MatMul(x, b.Tanh(y))])
    return _pair(g, product(h, numbers(g, SQUARE)), product(h, h))


def _named_like_a_standard_op(g: CaseBuilder, h: Ref) -> Ref:
    impostor = local_function(g, "Relu", [h], lambda b, x: [b.Abs(x)])
    return _pair(g, impostor(h), g.Relu(h))


def _overloads(g: CaseBuilder, h: Ref) -> Ref:
    results = []
    for op in ("Sin", "Cos"):
        results.append(local_function(g, op, [h], lambda b, x, op=op: [b.op(op, x)])(h))
        function, node = g.shared.functions[op], g.nodes[-1]
        function.name = node.op_type = "Wave"
        function.overload = node.overload = op
    return _pair(g, *results)


def _sibling_branches_reuse_names(g: CaseBuilder, h: Ref) -> Ref:
    """Lifting both taken branches into the main graph makes the names collide."""

    def choice(op: str) -> Ref:
        return if_else(g, g.const(True), lambda b: b.Neg(b.op(op, h, out="t")), lambda b: b.Abs(h))

    return _pair(g, choice("Sin"), choice("Cos"))


SCOPES: dict[str, Callable[[CaseBuilder, Ref], Ref]] = by_name(
    _attribute_differs_by_call,
    _attribute_renamed,
    _attribute_names_swapped,
    _attribute_left_out,
    _attribute_has_a_default,
    _attribute_used_in_a_branch,
    _called_in_a_branch,
    _called_in_a_loop,
    _holds_a_loop,
    _nested_calls,
    _inner_name_is_used_outside,
    _arguments_have_each_others_names,
    _results_have_each_others_names,
    _result_unused_at_one_call,
    _parameter_unused,
    _optional_argument_left_out,
    _called_with_other_shapes,
    _called_with_a_constant,
    _named_like_a_standard_op,
    _overloads,
    _sibling_branches_reuse_names,
)


@case("outlining/scopes", rule="OUT-4", shape=SCOPES, exposed=EXPOSED)
def scopes(g: CaseBuilder, shape: Callable[[CaseBuilder, Ref], Ref], exposed: bool) -> None:
    """Each call and each scope means what its own operands, attributes and names say."""
    h = temporary(g)
    result = shape(g, h)
    g.output(g.Neg(result))
    expose(g, exposed, result, h)
    g.pin(outline=exposed, outline_threshold=0.0, merge_duplicates=True, inplace=True)
