"""What a report keeps of a case itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import msgspec
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from graphcert.cases.case import Case
from graphcert.interface import GraphcertError, Plan
from graphcert.interface.models import names_read
from graphcert.judge.fitting import drop_undeclared, fit
from graphcert.judge.observation import Engine
from graphcert.models import all_nodes, default_opset, may_be_random
from graphcert.report.records import Detail, Node, Sketch
from graphcert.worker.driver import SHOWS_A_PLAN
from graphcert.worker.wire import plain

MAX_DRAWN_NODES = 80
MAX_KEPT_STEPS = 10_000
_OLD_BELOW_OPSET = 13
_FLAGS = ("inplace", "outline", "merge_duplicates", "fuse", "pipeline", "patterns", "ordering")
_KIN = {
    **dict.fromkeys(("int2", "uint2", "int4", "uint4"), "integers below 8 bits"),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), "narrow integers"),
    **dict.fromkeys(("float16", "bfloat16"), "16-bit floats"),
}


def traits_of(case: Case, engine: Engine) -> list[str]:
    """Its ops, their forms and pairs, its types, and the switches that reached the backend."""
    nodes = [(node.op_type, node) for node in all_nodes(case.model)]
    makers = {name: op for op, node in nodes for name in node.output if name}
    traits = {op for op, _ in nodes}
    traits |= {f"{makers[x]} → {op}" for op, node in nodes for x in node.input if x in makers}
    traits.update(_forms(case.model, [node for _, node in nodes]))
    edges = (*case.model.graph.input, *case.model.graph.output)
    traits |= {_type_name(value.type.tensor_type.elem_type) for value in edges}
    traits |= {_KIN[name] for name in traits & _KIN.keys()}
    request = drop_undeclared(case.request, engine.description.capabilities)
    traits |= {f"{flag} on" for flag in (*_FLAGS, "memory_budget") if getattr(request, flag)}
    if request.recompute not in (None, "none"):
        traits |= {"recompute on", f"recompute {request.recompute}"}
    if request.loss is not None:
        traits.add("gradients")
    if request.optimizer is not None:
        traits.add(type(request.optimizer).__name__)
    if request.accumulation > 1:
        traits.add("accumulation")
    if case.model.functions:
        traits.add("local functions")
    return sorted(traits)


def _forms(model: ModelProto, nodes: Sequence[NodeProto]) -> Iterator[str]:
    """What sets a node apart from the usual use of its op."""
    graph, opset = model.graph, default_opset(model)
    read = {name for node in nodes for name in node.input} | {x.name for x in graph.output}
    for node in nodes:
        op = node.op_type
        yield from (f"{op}({attribute.name})" for attribute in node.attribute)
        if opset and opset < _OLD_BELOW_OPSET:
            yield f"{op} before opset {_OLD_BELOW_OPSET}"
        if len(node.output) > 1:
            yield f"{op} of several results"
            if not read.issuperset(node.output):
                yield f"{op} of an unread result"
    if {x.name for x in graph.input} & {tensor.name for tensor in graph.initializer}:
        yield "an input that has a default"
    if may_be_random(model):
        yield "a random op"


def detail_of(case: Case, rerun: str, plan: Plan | None) -> Detail:
    request = msgspec.json.encode(case.request, enc_hook=plain).decode()
    return Detail(case.summary, rerun, clipped(request, 1500), _sketch(case), plan)


def plan_of(case: Case, engine: Engine) -> Plan | None:
    """Asks the backend afresh, since the judge keeps only verdicts."""
    if engine.description.capabilities & SHOWS_A_PLAN:
        with suppress(GraphcertError):
            plan = engine.observe(fit(case, engine.description)).plan
            if plan and sum(len(graph.steps) for graph in plan.graphs) <= MAX_KEPT_STEPS:
                return plan
    return None


def _sketch(case: Case) -> Sketch:
    graph = case.model.graph
    nodes = [_node(node) for node in graph.node[:MAX_DRAWN_NODES]]
    read = {name for node in nodes for name in node.inputs}
    constants = {t.name: _tensor_text(t) for t in graph.initializer if t.name in read}
    inputs = {}
    for value in graph.input:
        if value.name in read:
            tensor = value.type.tensor_type
            sizes = ",".join(dim.dim_param or str(dim.dim_value) for dim in tensor.shape.dim)
            inputs[value.name] = f"{_type_name(tensor.elem_type)}[{sizes}]"
    anchors = list(map(str, case.anchors))
    return Sketch(nodes, inputs, constants, anchors, len(graph.node) - len(nodes))


def _node(node: NodeProto) -> Node:
    reads = list(dict.fromkeys([*node.input, *sorted(names_read(node))]))
    attributes = " ".join(f"{a.name}={_attribute_text(a)}" for a in node.attribute)
    return Node(node.op_type, node.name, reads, list(node.output), clipped(attributes, 300))


def _attribute_text(attribute: AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _tensor_text(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return f"{value:g}"
    return "…" if attribute.type == AttributeProto.GRAPH else str(value).replace(" ", "")


def _tensor_text(tensor: TensorProto) -> str:
    if len(tensor.dims) <= 1 and sum(tensor.dims) <= 4:
        array = numpy_helper.to_array(tensor)
        items = ",".join(
            f"{x:.4g}" if isinstance(x, float) else str(x) for x in array.ravel().tolist()
        )
        return f"[{items}]" if array.ndim else items
    return f"{_type_name(tensor.data_type)}[{','.join(map(str, tensor.dims))}]"


@cache
def _type_name(element_type: int) -> str:
    return helper.tensor_dtype_to_np_dtype(element_type).name if element_type else "non-tensor"


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
