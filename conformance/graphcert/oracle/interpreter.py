"""Evaluates a model in float64, through functions, branches and loops."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, helper, numpy_helper

from graphcert.cases.data import is_float
from graphcert.interface import Array, Unsupported
from graphcert.models import RANDOM_OPS
from graphcert.oracle.borrowed import Borrowed, enter, native
from graphcert.oracle.formulas import DECIMAL_DEFAULTS, formula
from graphcert.oracle.real import Real
from graphcert.oracle.rounding import Sample

Scope = MutableMapping[str, Any]
_MAX_TRIPS = 100_000


@dataclass
class Context:
    sample: Sample
    masks: Mapping[str, Array] = field(default_factory=dict)
    """Which elements each training Dropout kept, by the name of its first result."""


Kernel = Callable[[Context, Scope, list[Any]], Sequence[Any]]


class Block:
    """A graph or a function's body, prepared once for many evaluations."""

    def __init__(
        self,
        model: onnx.ModelProto,
        body: GraphProto | onnx.FunctionProto,
        arguments: Mapping[str, AttributeProto] | None = None,
    ) -> None:
        self._model = model
        self._arguments = arguments or {}
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.inputs = [v if isinstance(v, str) else v.name for v in body.input]
        self._outputs = [v if isinstance(v, str) else v.name for v in body.output]
        self._declared = list(body.output) if isinstance(body, GraphProto) else []
        tensors = body.initializer if isinstance(body, GraphProto) else ()
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
        self._steps = [
            (node, self._kernel(node), list(node.input), list(node.output)) for node in body.node
        ]

    def evaluate(self, context: Context, scope: Scope, watch: Collection[str] = ()) -> Scope:
        """Add every value to `scope`. Gradients can then be taken for those named in `watch`."""
        for name, array in self.constants.items():
            if name not in scope:
                scope[name] = enter(array, context.sample)
        return self._run(context, scope, watch)

    def call(self, context: Context, outer: Scope, operands: Sequence[Any]) -> list[Any]:
        own = {name: enter(array, context.sample) for name, array in self.constants.items()}
        own |= {name: None for name in self.inputs if name not in own}
        own |= zip(self.inputs, operands, strict=False)
        scope = self._run(context, ChainMap(own, outer), ())
        return [scope[name] for name in self._outputs]

    def empty_stacks(self, context: Context, first: int) -> list[Any]:
        """What a loop of no trips makes of the outputs that it would have stacked."""
        types = [output.type.tensor_type for output in self._declared[first:]]
        shapes = [[0, *(dim.dim_value for dim in kind.shape.dim)] for kind in types]
        dtypes = [helper.tensor_dtype_to_np_dtype(kind.elem_type) for kind in types]
        return list(enter(list(map(np.zeros, shapes, dtypes)), context.sample))

    def _run(self, context: Context, scope: Scope, watch: Collection[str]) -> Scope:
        for name in watch:
            if name in scope:
                scope[name] = scope[name].watch()
        for node, kernel, inputs, outputs in self._steps:
            try:
                results = kernel(context, scope, [scope[name] if name else None for name in inputs])
            except Exception as error:
                error.add_note(f"in the {node.op_type} {node.name!r}")
                raise
            for name, result in zip(outputs, results, strict=False):
                scope[name] = result.watch() if name in watch else result
        return scope

    def _kernel(self, written: NodeProto) -> Kernel:
        node = self._bound(written)
        for function in self._model.functions:
            if (function.domain, function.name, function.overload) == (
                node.domain, node.op_type, node.overload
            ):  # fmt: skip
                arguments = {a.name: a for a in (*function.attribute_proto, *node.attribute)}
                body = Block(self._model, function, arguments)
                return lambda context, _, operands: body.call(context, {}, operands)
        if node.op_type in RANDOM_OPS:
            raise Unsupported(f"{node.op_type} has no one right value")
        attributes = {a.name: self._attribute(a) for a in node.attribute}
        if node.op_type in _CONTROL:
            control = _CONTROL[node.op_type]
            return lambda context, scope, operands: control(context, scope, *operands, **attributes)
        if node.op_type == "Dropout":
            return lambda context, _, operands: _dropout(
                context.masks.get(node.output[0]), *operands
            )
        own = formula(node.op_type, self._opsets.get("", 0)) if not node.domain else None
        other_reading = DECIMAL_DEFAULTS.get(node.op_type, {}) | attributes
        borrowed: list[Borrowed] = []

        def kernel(context: Context, _: Scope, operands: list[Any]) -> Sequence[Any]:
            if own is not None and isinstance(operands[0], Real):
                result = own(*operands, **(other_reading if context.sample.side else attributes))
                return result if isinstance(result, tuple) else (result,)
            if node.op_type in ("Cast", "CastLike") and (
                cast := _cast(context, operands, attributes)
            ):
                return cast
            if not borrowed:
                borrowed.append(Borrowed(node, self._opsets))
            return borrowed[0](context.sample, operands)

        return kernel

    def _bound(self, node: NodeProto) -> NodeProto:
        """The node, with the caller's values for attributes that refer to the function's own."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        bound = NodeProto()
        bound.CopyFrom(node)
        del bound.attribute[:]
        for attribute in node.attribute:
            source = (
                self._arguments.get(attribute.ref_attr_name)
                if attribute.ref_attr_name
                else attribute
            )
            if source is not None:
                bound.attribute.append(source)
                bound.attribute[-1].name = attribute.name
        return bound

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return Block(self._model, attribute.g, self._arguments)
        value = helper.get_attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _cast(context: Context, operands: list[Any], attributes: dict[str, Any]) -> list[Any] | None:
    """Casts to the float types. A narrowing one really rounds, as dropping it is a fault."""
    x, *like = operands
    target = native(like[0]).dtype if like else helper.tensor_dtype_to_np_dtype(attributes["to"])
    if not isinstance(x, Real):
        return None
    if not is_float(target):
        return None if target.kind not in "iub" else [x.data.astype(target)]
    sample = context.sample
    data = x.data if sample.smooth or target == x.rounding.dtype else x.data.astype(target)
    typed = Real(0, sample.rounding(target))
    result = typed.derive(data, (x, x.rounding.backward.blur), moved=True)
    # An operand that is itself a little off may round the other way.
    narrowed = x.computed and target.itemsize <= x.rounding.dtype.itemsize
    if narrowed and target != x.rounding.dtype:
        result.data = typed.rounding.basic(result.data)
    return [result]


def _dropout(mask: Array | None, x: Real, ratio: Real | None = None, training: Any = False) -> Any:
    share = 0.5 if ratio is None else ratio.data.item()
    if training is None or not training or share == 0:
        return x, np.ones(x.shape, bool)
    if mask is None:
        raise Unsupported("a training Dropout has no one right value")
    return x * mask / (x.lift(1.0) - share), mask


def _if(
    context: Context, scope: Scope, condition: Array, then_branch: Block, else_branch: Block
) -> list[Any]:
    return (then_branch if condition.item() else else_branch).call(context, scope, [])


def _loop(
    context: Context,
    scope: Scope,
    trips: Array | None = None,
    condition: Array | None = None,
    *initial: Any,
    body: Block,
) -> list[Any]:
    going = np.array(True) if condition is None else condition
    carried, rows = list(initial), list[list[Any]]()
    while going.item() and (trips is None or len(rows) < trips.item()):
        if len(rows) == _MAX_TRIPS:
            raise Unsupported(f"a Loop makes more than {_MAX_TRIPS} trips")
        again, *results = body.call(
            context, scope, [np.array(len(rows), np.int64), going, *carried]
        )
        going = going if condition is None else again
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    stacked = [stack(column, 0) for column in zip(*rows, strict=True)]
    return carried + (stacked if rows else body.empty_stacks(context, 1 + len(carried)))


def _scan(
    context: Context, scope: Scope, *operands: Any, body: Block, num_scan_inputs: int, **layout: Any
) -> list[Any]:
    def setting(name: str, at: int) -> int:
        return int(layout[name][at]) if name in layout else 0

    def directed(items: Sequence[Any], backwards: int) -> Sequence[Any]:
        return items[::-1] if backwards else items

    carried, rows = list(operands[:-num_scan_inputs]), list[list[Any]]()
    scanned = [
        directed(_unstack(x, setting("scan_input_axes", at)), setting("scan_input_directions", at))
        for at, x in enumerate(operands[-num_scan_inputs:])
    ]
    for items in zip(*scanned, strict=True):
        results = body.call(context, scope, [*carried, *items])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    stacked = [
        stack(directed(xs, setting("scan_output_directions", at)), setting("scan_output_axes", at))
        for at, xs in enumerate(zip(*rows, strict=True))
    ]
    return carried + (stacked if rows else body.empty_stacks(context, len(carried)))


def _unstack(x: Any, axis: int) -> list[Any]:
    if not isinstance(x, Real):
        return [np.asarray(item) for item in np.moveaxis(x, axis, 0)]
    return [
        x.take(np.asarray(row)) for row in _unstack(np.arange(x.data.size).reshape(x.shape), axis)
    ]


def stack(items: Sequence[Any], axis: int) -> Any:
    if not isinstance(items[0], Real):
        return np.stack(items, axis)
    pulls = [(item, partial(np.take, indices=at, axis=axis)) for at, item in enumerate(items)]
    return items[0].derive(np.stack([item.data for item in items], axis), *pulls, moved=True)


_CONTROL: dict[str, Callable[..., list[Any]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "Optional": lambda _context, _scope, value=None, **_type: [value],
    "OptionalGetElement": lambda _context, _scope, value: [value],
    "OptionalHasElement": lambda _context, _scope, value=None: [np.array(value is not None)],
}
