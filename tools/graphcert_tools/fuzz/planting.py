"""Plants a case of the suite in a draft, so that its pattern meets other nodes on both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from graphcert.cases.case import Case
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.fixtures.writing import is_inference
from graphcert.interface import Array, GraphcertError
from graphcert.models import default_opset, fed_inputs
from graphcert_tools.fuzz.draft import MAX_ELEMENTS, Draft
from graphcert_tools.fuzz.moves.blocks import block
from graphcert_tools.fuzz.recipes import DTYPES, OPSETS
from graphcert_tools.inner_values import inner_values

# Continuous and defined everywhere, so a pattern made of these can take any moderate input.
_FORGIVING_OPS = """
    Abs Add AveragePool BatchNormalization Clip Concat Constant Conv Dropout Erf Expand Flatten
    Gather Gemm HardSigmoid Identity LeakyRelu MatMul Max MaxPool Min Mul Neg Pad ReduceMax
    ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax Split Squeeze Sub Tanh Transpose
    Unsqueeze
"""
_FORGIVING = frozenset(_FORGIVING_OPS.split())


@dataclass(frozen=True)
class Seedling:
    case: Case
    opset: int
    values: Mapping[str, Array]
    """Its feeds and inner values in the first run."""


def seedling_of(case: Case) -> Seedling | None:
    """None if a graph cannot be grown around it without losing what it is about."""
    if not is_inference(case) or len(case.runs) > 1:
        return None
    opset = default_opset(case.model) or 0
    feeds, inputs = case.runs[0].feeds, case.model.graph.input
    plain = all(isinstance(feed, np.ndarray) for feed in feeds.values())
    if not plain or not len(feeds) == len(inputs) == len(fed_inputs(case.model)):
        return None
    if opset < min(OPSETS) or case.request.hints or case.request.ordering:
        return None
    try:
        return Seedling(case, opset, {**feeds, **inner_values(case)[0]})
    except GraphcertError:
        return None


def plant(d: Draft, seedling: Seedling) -> Sequence[Ref]:
    """Copy the case's graph into an empty draft, and return the outputs that it had."""
    model, shared = seedling.case.model, d.graph.shared
    graph = model.graph
    shared.domains |= {entry.domain: entry.version for entry in model.opset_import if entry.domain}
    shared.functions |= {f"{f.domain}:{f.name}": f for f in model.functions if f.name != "Scale"}
    shared.functions |= {f.name: f for f in model.functions if f.name == "Scale"}
    forgiving = all(node.op_type in _FORGIVING for node in graph.node)
    forgiving = forgiving and all(map(_is_moderate, seedling.values.values()))
    changed = [_lead_in(d, v.name, seedling.values[v.name], forgiving) for v in graph.input]
    d.graph.initializers.extend(graph.initializer)
    d.graph.nodes.extend(graph.node)
    # Another reader of an inner value stops most fusions, so the pattern is often left whole.
    reachable = {value.name for value in graph.output} if d.chance(0.75) else seedling.values
    for node in graph.node:
        for name in node.output:
            value = seedling.values.get(name) if name in reachable else None
            if value is not None and value.dtype.name in DTYPES and _is_moderate(value):
                ref = Ref(name, tensor_type(value.dtype, value.shape), node.name)
                # New inputs make the recorded magnitude a guess, so the value is squashed first.
                size = float(np.abs(value).max(initial=0))
                d.offer(ref, float("inf") if any(changed) else max(size, 1))
    return [Ref(value.name, value.type) for value in graph.output]


def _is_moderate(value: Array) -> bool:
    return value.dtype.name in DTYPES and bool(np.all(np.abs(value.astype(float)) < 1000))


def _lead_in(d: Draft, name: str, feed: Array, forgiving: bool) -> bool:
    """Make the value `name` from a feed, and say whether it now differs from the case's own."""
    if feed.dtype.name not in DTYPES or not 0 < feed.size <= MAX_ELEMENTS or d.chance(0.4):
        d.root.input(name, feed.dtype, feed.shape, feed)
        return False
    source = d.root.input(d.root.shared.fresh("x"), feed.dtype, feed.shape, feed)
    if forgiving and feed.dtype.kind == "f" and d.chance(0.6):
        x = d.offer(source, float(np.abs(feed).max()))
        y = d.tamed(block(d, x, d.rng.getrandbits(32)), 8)
        d.graph.op(d.choose(["Neg", "Relu", "Identity", "Tanh"]), y.ref, out=name)
        return True
    op = d.choose(["Identity", "Cast", "Neg", "Transpose"])
    source = d.graph.op(op, source) if op in ("Neg", "Transpose") else source  # undone just below
    to = helper.np_dtype_to_tensor_dtype(feed.dtype) if op == "Cast" else None
    d.graph.op(op, source, out=name, to=to)
    return False
