"""Writes ONNX graphs tersely, and knows each value's type as it goes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphcert.cases import functions

IR_VERSION = 10
DEFAULT_OPSET = 18
LOCAL_DOMAIN = "local"

Shape = Sequence[int | str | None]
_schema = cache(onnx.defs.get_schema)


class Ref(str):
    """A value's name, with its type and the name of the node that makes it."""

    type: onnx.TypeProto
    node: str

    def __new__(cls, name: str, value_type: onnx.TypeProto, node: str = "") -> Self:
        ref = super().__new__(cls, name)
        ref.type, ref.node = value_type, node
        return ref

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.type.tensor_type.elem_type)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Sizes; a symbolic one is a string, and an unknown one None."""
        dims = self.type.tensor_type.shape.dim
        return tuple(d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in dims)

    def info(self) -> onnx.ValueInfoProto:
        return helper.make_value_info(str(self), self.type)


def tensor_type(dtype: Any, shape: Shape | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


@dataclass
class Shared:
    """What all the graphs of one model have in common."""

    opset: int = DEFAULT_OPSET
    counts: Counter[str] = field(default_factory=Counter)
    constants: dict[str, onnx.TensorProto] = field(default_factory=dict)
    functions: dict[str, onnx.FunctionProto] = field(default_factory=dict)
    domains: dict[str, int] = field(default_factory=dict)

    def fresh(self, stem: str) -> str:
        self.counts[stem] += 1
        return f"{stem}_{self.counts[stem] - 1}"

    def imports(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid(*pair) for pair in {"": self.opset, **self.domains}.items()]


class GraphBuilder:
    """One graph. `g.Relu(x)` is short for `g.op("Relu", x)`."""

    def __init__(self, shared: Shared | None = None) -> None:
        self.shared = shared or Shared()
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[Ref] = []
        self.outputs: list[Ref] = []
        self.initializers: list[onnx.TensorProto] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    @property
    def opset(self) -> int:
        """Set it before the first node."""
        return self.shared.opset

    @opset.setter
    def opset(self, version: int) -> None:
        self.shared.opset = version

    def parameter(self, name: str | None, dtype: Any, shape: Shape | None) -> Ref:
        """An input with no feed, as bodies and functions have."""
        self.inputs.append(Ref(name or self.shared.fresh("arg"), tensor_type(dtype, shape)))
        return self.inputs[-1]

    def const(self, value: Any, dtype: Any = None, name: str | None = None) -> Ref:
        """An initializer that is never trained."""
        array = np.asarray(value, dtype)
        tensor = numpy_helper.from_array(array, name or self.shared.fresh("const"))
        self.initializers.append(tensor)
        self.shared.constants[tensor.name] = tensor
        return Ref(tensor.name, tensor_type(array.dtype, array.shape))

    def output(self, *values: Ref) -> None:
        self.outputs.extend(values)

    def op(
        self,
        op_type: str,
        /,
        *operands: Any,
        name: str | None = None,
        out: str | Sequence[str] | int = 1,
        types: Sequence[onnx.TypeProto] | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> Any:
        """Add a node, and return its result, or a tuple of them.

        An operand may be None (left out), or an array, number or list, which becomes a constant:
        a bare number or floats take the type of the first other operand, a list of ints is int64.
        `out` names or counts the results. `types` states them, where ONNX cannot infer them.
        An attribute may be an array, or a builder from `subgraph`; None leaves it out.
        """
        name = name or self.shared.fresh(op_type)
        if isinstance(out, int):
            out = [f"{name}_out{i or ''}" for i in range(out)]
        results = [out] if isinstance(out, str) else list(out)
        like = next((operand for operand in operands if isinstance(operand, Ref)), None)
        refs = [self._operand(operand, like) for operand in operands]
        inputs = ["" if ref is None else str(ref) for ref in refs]
        attributes = {key: _attribute(value) for key, value in attributes.items()}
        node = helper.make_node(op_type, inputs, results, name, domain=domain or None, **attributes)
        if types is None:
            types = self._infer(node, [ref for ref in refs if ref is not None])
        self.nodes.append(node)
        if domain:
            self.shared.domains.setdefault(domain, 1)
        made = tuple(Ref(result, kind, name) for result, kind in zip(results, types, strict=True))
        return made[0] if len(made) == 1 else made

    def Scale(self, x: Ref, factor: float, **options: Any) -> Any:
        if "Scale" not in self.shared.functions:
            self.shared.functions["Scale"] = functions.scale_function(self.opset)
        options |= {"domain": functions.DOMAIN, "types": [x.type]}
        return self.op("Scale", x, factor=float(factor), **options)

    def L1(self, x: Ref, scale: float = 0.1, reduction: str = "mean", **options: Any) -> Any:
        function = functions.l1_function(self.opset, reduction)
        if self.shared.functions.setdefault("L1", function) != function:
            raise ValueError("all the L1 nodes of a model must have the same reduction")
        result = x.type if reduction == "none" else tensor_type(x.dtype, [])
        options |= {"domain": functions.DOMAIN, "types": [result]}
        return self.op("L1", x, scale=float(scale), reduction=reduction, **options)

    def subgraph(self) -> "GraphBuilder":
        """A builder for a branch, a loop body or a function. The first two may read our values."""
        return GraphBuilder(self.shared)

    def function(
        self, name: str, body: "GraphBuilder", attributes: Sequence[str] = ()
    ) -> Callable[..., Any]:
        """Make `body` a model-local function. The result adds a call: `f(x, on=builder, ...)`."""
        constants = [
            helper.make_node("Constant", [], [tensor.name], value=tensor)
            for tensor in body.initializers
        ]
        self.shared.domains[LOCAL_DOMAIN] = 1
        self.shared.functions[name] = helper.make_function(
            LOCAL_DOMAIN,
            name,
            body.inputs,
            body.outputs,
            constants + body.nodes,
            self.shared.imports(),
            attributes,
        )

        def call(*operands: Any, on: GraphBuilder = self, **options: Any) -> Any:
            defaults: dict[str, Any] = {
                "out": len(body.outputs),
                "types": [ref.type for ref in body.outputs],
            }
            return on.op(name, *operands, domain=LOCAL_DOMAIN, **(defaults | options))

        return call

    def graph(self, name: str | None = None) -> onnx.GraphProto:
        return helper.make_graph(
            self.nodes,
            name or self.shared.fresh("body"),
            [ref.info() for ref in self.inputs],
            [ref.info() for ref in self.outputs],
            self.initializers,
        )

    def model(self) -> onnx.ModelProto:
        imports = self.shared.imports()
        return helper.make_model(
            self.graph("main"),
            ir_version=max(IR_VERSION, helper.find_min_ir_version_for(imports[:1])),
            opset_imports=imports,
            functions=list(self.shared.functions.values()),
            producer_name="graphcert",
        )

    def _operand(self, operand: Any, like: Ref | None) -> Ref | None:
        if operand is None or isinstance(operand, Ref):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.const(operand)
        array = np.asarray(operand)
        if array.dtype == bool:
            return self.const(array)
        if array.ndim and (array.dtype.kind == "i" or not array.size):
            return self.const(array, np.int64)
        return self.const(array, np.float32 if like is None else like.dtype)

    def _infer(self, node: onnx.NodeProto, operands: list[Ref]) -> list[onnx.TypeProto]:
        bodies = {a.name: a.g for a in node.attribute if a.type == a.GRAPH}
        if bodies:  # ONNX's inference cannot see the outer values from here
            return _control_flow_types(node, bodies, operands)
        constants = self.shared.constants
        inferred = onnx.shape_inference.infer_node_outputs(
            _schema(node.op_type, self.opset, node.domain),
            node,
            {str(ref): ref.type for ref in operands},
            {str(ref): constants[ref] for ref in operands if ref in constants},
            opset_imports=self.shared.imports(),
        )
        # Ops with no inference rule of their own, such as GroupNormalization, keep the type.
        return [inferred.get(name) or operands[0].type for name in node.output]


def _attribute(value: Any) -> Any:
    if isinstance(value, GraphBuilder):
        return value.graph()
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _control_flow_types(
    node: onnx.NodeProto, bodies: dict[str, onnx.GraphProto], operands: list[Ref]
) -> list[onnx.TypeProto]:
    """Both branches are taken to agree, and stacked results get a first axis of unknown size."""
    if node.op_type == "If":
        return [output.type for output in bodies["then_branch"].output]
    results = [Ref(output.name, output.type) for output in bodies["body"].output]
    if node.op_type == "Loop":
        results, carried = results[1:], len(node.input) - 2
    else:
        carried = len(operands) - helper.get_node_attr_value(node, "num_scan_inputs")
    stacked = [tensor_type(ref.dtype, [None, *ref.shape]) for ref in results[carried:]]
    return [ref.type for ref in results[:carried]] + stacked
