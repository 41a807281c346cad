"""Importing If, Loop and Scan.

An If on a constant is its branch. When there is a loss, a loop of known length is unrolled, which
gives it a gradient and lets recompute work across its trips.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from onnx import GraphProto, NodeProto

from graphcert.interface import Request, Unsupported
from graphcert_ref.importer.model import attribute_value
from graphcert_ref.importer.scope import Scope
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.ops.control import If, Loop
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.foreign import OPAQUE, as_stored

MAX_UNROLLED = 10_000
_ENDLESS = np.iinfo(np.int64).max

Body = Callable[[Scope, Sequence[Value]], list[Value]]
"""From the trip number, condition and carried values to the condition, those values and slices."""


class Importer(Protocol):
    request: Request

    def graph(self, proto: GraphProto, scope: Scope, inputs: Sequence[Value]) -> list[Value]: ...

    def standard(
        self, op_type: str, scope: Scope, like: Node, *inputs: Value, **attributes: Any
    ) -> Value: ...


class Site(NamedTuple):
    """A control-flow node that is being imported."""

    importer: Importer
    proto: NodeProto
    scope: Scope
    like: Node

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((attribute_value(a) for a in self.proto.attribute if a.name == name), default)

    def inlined(self) -> Scope:
        return Scope(self.scope.graph, self.scope.opsets, self.scope, self.like)

    def nested(self, name: str) -> Scope:
        owner = Node(Op(), self.like)
        owner.mark = owner.stage = None
        graph = self.scope.graph.subgraph(f"{self.like.name or self.proto.op_type}:{name}")
        return Scope(graph, self.scope.opsets, self.scope, owner)

    def apply(
        self, op_type: str, *inputs: Value | Any, within: Scope | None = None, **attributes: Any
    ) -> Value:
        """An ONNX op on values, or on anything that numpy turns into a constant."""
        scope = within or self.scope
        values = [x if isinstance(x, Value) else _constant(scope, x) for x in inputs]
        like = within.owner if within and within.owner else self.like
        return self.importer.standard(op_type, scope, like, *values, **attributes)

    def add(self, op: Op, operands: Sequence[Value], *scopes: Scope) -> list[Value]:
        node = self.scope.graph.add(op, operands, like=self.like)
        node.graphs = tuple(scope.graph for scope in scopes)
        return list(node.outputs)


def _constant(scope: Scope, content: Any) -> Value:
    return scope.graph.stored("constant", np.array(content))


def _either(a: Type, b: Type) -> Type:
    return a if a == b else Type(a.dtype, None) if a.dtype == b.dtype else OPAQUE


def _import_if(site: Site, inputs: Sequence[Any]) -> list[Value]:
    (condition,) = inputs
    names = ("then_branch", "else_branch")
    if (known := condition.constant) is not None:
        return site.importer.graph(site.attribute(names[not known.item()]), site.inlined(), [])
    scopes = [site.nested(name) for name in names]
    for name, scope in zip(names, scopes, strict=True):
        scope.graph.set_outputs(site.importer.graph(site.attribute(name), scope, []))
    outer = list(dict.fromkeys(value for scope in scopes for value in scope.outer_operands()))
    for scope in scopes:
        scope.graph.inputs = [scope.capture(value) for value in outer]
    pairs = zip(*(scope.graph.outputs for scope in scopes), strict=True)
    op = If(tuple(_either(a.type, b.type) for a, b in pairs))
    return site.add(op, [condition, *outer], *scopes)


def _import_loop(site: Site, inputs: Sequence[Any]) -> list[Value]:
    limit, condition, *carried = inputs
    proto = site.attribute("body")

    def body(scope: Scope, values: Sequence[Value]) -> list[Value]:
        go_on, *results = site.importer.graph(proto, scope, values)
        # Without a first condition, the spec says that the body's is ignored.
        return [values[1] if condition is None else go_on, *results]

    limit = limit or _constant(site.scope, _ENDLESS)
    return _repeat(site, body, limit, [condition or _constant(site.scope, True), *carried])


def _import_scan(site: Site, inputs: Sequence[Any]) -> list[Value]:
    if site.scope.opsets[""] < 9:
        return _import_batched_scan(site, *inputs)
    count = site.attribute("num_scan_inputs")
    carried = inputs[:-count]
    axes = site.attribute("scan_input_axes", (0,) * count)
    results = _scan_body(site, inputs, axes, site.attribute("scan_input_directions", (0,) * count))
    stacked = results[len(carried) :]
    axes_out = site.attribute("scan_output_axes", (0,) * len(stacked))
    directions_out = site.attribute("scan_output_directions", (0,) * len(stacked))
    for i, (y, axis, backwards) in enumerate(zip(stacked, axes_out, directions_out, strict=True)):
        if backwards:
            y = site.apply("Slice", y, [-1], [-_ENDLESS], [0], [-1])
        if axis:
            if y.is_dynamic:
                raise Unsupported("Scan with scan_output_axes needs shapes that are known")
            perm = list(range(1, len(y.shape)))
            perm.insert(axis % len(y.shape), 0)
            y = site.apply("Transpose", y, perm=perm)
        results[len(carried) + i] = y
    return results


def _import_batched_scan(site: Site, lengths: Value | None, *inputs: Value) -> list[Value]:
    """In opset 8, axis 0 of every operand is a batch, and each of its rows is scanned alone."""
    if lengths is not None:
        raise Unsupported("Scan of opset 8 with sequence_lens is not supported")
    first_axes = (0,) * site.attribute("num_scan_inputs")
    directions = site.attribute("directions", first_axes)

    def row(scope: Scope, values: Sequence[Value]) -> list[Value]:
        inner = site._replace(scope=scope, like=scope.owner or site.like)
        return _scan_body(inner, values, first_axes, directions)

    return _scan(site, row, inputs, (0,) * len(inputs), (0,) * len(inputs))


def _scan_body(
    site: Site, inputs: Sequence[Value], axes: Sequence[int], directions: Sequence[int]
) -> list[Value]:
    step = partial(site.importer.graph, site.attribute("body"))
    return _scan(site, step, inputs, axes, directions)


def _scan(
    site: Site, step: Body, inputs: Sequence[Value], axes: Sequence[int], directions: Sequence[int]
) -> list[Value]:
    """The last inputs are scanned, one along each of `axes`; those before them are carried."""
    carried, scanned = inputs[: -len(axes)], inputs[-len(axes) :]
    length = site.apply("Gather", site.apply("Shape", scanned[0]), axes[0])
    last = site.apply("Sub", length, 1)

    def body(scope: Scope, values: Sequence[Value]) -> list[Value]:
        trip, go_on, *state = values
        for x, axis, backwards in zip(scanned, axes, directions, strict=True):
            index = (
                site.apply("Sub", scope.capture(last), trip, within=scope) if backwards else trip
            )
            state.append(_element(site, scope, scope.capture(x), index, axis))
        return [go_on, *step(scope, state)]

    return _repeat(site, body, length, [_constant(site.scope, True), *carried])


def _element(site: Site, scope: Scope, x: Value, index: Value, axis: int) -> Value:
    if index.constant is None:
        return site.apply("Gather", x, index, within=scope, axis=axis)
    # A slice can be a view, and the gradients of all the slices join into one Concat.
    at = index.constant.item()
    piece = site.apply("Slice", x, [at], [at + 1], [axis], within=scope)
    return site.apply("Squeeze", piece, [axis], within=scope)


def _repeat(site: Site, body: Body, limit: Value, state: list[Value]) -> list[Value]:
    """`state` is the condition and the carried values."""
    if site.importer.request.loss is not None and limit.constant is not None:
        first_new = len(site.scope.graph.nodes)
        if (results := _unroll(site, body, limit.constant.item(), state)) is not None:
            return results
        site.scope.graph.truncate(first_new)

    # A carried value whose shape changes from trip to trip is dynamic in all of them.
    types = [value.type for value in state]
    while True:
        scope = site.nested("body")
        graph = scope.graph
        trip = graph.value("trip", Type(np.dtype(np.int64), ()), "input")
        graph.inputs = [trip, *(graph.value("carried", type, "input") for type in types)]
        outputs = body(scope, graph.inputs)
        if len(outputs) < len(types):
            raise ValueError("its body returns too few values")
        joined = [_either(type, value.type) for type, value in zip(types, outputs, strict=False)]
        if joined == types:
            break
        types = joined

    outer, slices = scope.outer_operands(), outputs[len(state) :]
    if _never_runs(limit, state[0]):
        empty = (np.empty((0, *(piece.type.shape or ())), piece.dtype) for piece in slices)
        return [*state[1:], *(site.scope.graph.stored("constant", as_stored(e)) for e in empty)]
    graph.inputs += map(scope.capture, outer)
    graph.set_outputs(outputs)
    trips = None
    if limit.constant is not None and _stays_true(state[0], graph.inputs[1], outputs[0]):
        trips = limit.constant.item()
    for piece in slices:
        shape = None if trips is None or piece.is_dynamic else (trips, *piece.shape)
        types.append(Type(piece.dtype, shape))
    return site.add(Loop(tuple(types[1:]), len(state) - 1, trips), [limit, *state, *outer], scope)


def _never_runs(limit: Value, condition: Value) -> bool:
    return any(value.constant is not None and value.constant <= 0 for value in (limit, condition))


def _stays_true(first: Value, before: Value, after: Value) -> bool:
    while after.producer is not None and after.producer.op.is_identity(after.producer):
        after = after.producer.inputs[0]
    return _is_true(first) and (after is before or _is_true(after))


def _is_true(condition: Value) -> bool:
    return condition.constant is not None and bool(condition.constant.item())


def _unroll(site: Site, body: Body, limit: int, state: list[Value]) -> list[Value] | None:
    """None unless constants decide the number of trips, and it is neither zero nor huge."""
    rows: list[list[Value]] = []
    while len(rows) < limit and _is_true(state[0]):
        if len(rows) == MAX_UNROLLED:
            return None
        outputs = body(site.inlined(), [_constant(site.scope, len(rows)), *state])
        rows.append([site.apply("Unsqueeze", piece, [0]) for piece in outputs[len(state) :]])
        state = outputs[: len(state)]
    if not rows or (len(rows) < limit and state[0].constant is None):
        return None
    return [
        *state[1:],
        *(site.apply("Concat", *pieces, axis=0) for pieces in zip(*rows, strict=True)),
    ]


IMPORTERS: dict[str, Callable[[Site, Sequence[Any]], list[Value]]] = {
    "If": _import_if,
    "Loop": _import_loop,
    "Scan": _import_scan,
}
