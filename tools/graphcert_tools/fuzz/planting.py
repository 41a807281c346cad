"""Plants a case of the suite in a draft, so that its pattern meets other nodes on both sides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from random import Random

import numpy as np
from onnx import helper

from graphcert.cases.case import Case
from graphcert.cases.graph_builder import Ref, tensor_type
from graphcert.cases.registry import Entry, entries
from graphcert.fixtures.writing import is_inference
from graphcert.interface import Array, Description, GraphcertError, Unsupported
from graphcert.interface.models import check_model
from graphcert.judge.fitting import fit
from graphcert.models import default_opset
from graphcert_tools.fuzz.draft import MAX_ELEMENTS, Draft
from graphcert_tools.fuzz.moves.blocks import block
from graphcert_tools.fuzz.recipes import DTYPES, OPSETS
from graphcert_tools.inner_values import inner_values

_AREAS = ("rewrites", "rewrites", "rewrites", "inplace", "outlining")
_MAX_NODES, _MAX_FEED = 24, 4096
_TRIES = 4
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


@cache
def _families(area: str) -> list[list[Entry]]:
    grouped = defaultdict(list)
    for entry in entries([area]):
        grouped[entry.id.rpartition("/")[0]].append(entry)
    return list(grouped.values())


@lru_cache(maxsize=4096)
def _seedling(entry: Entry) -> Seedling | None:
    case = entry.build()
    if not is_inference(case) or case.settled or len(case.model.graph.node) > _MAX_NODES:
        return None
    opset = default_opset(case.model) or 0
    feeds, inputs = case.runs[0].feeds, case.model.graph.input
    plain = all(isinstance(feed, np.ndarray) and feed.size <= _MAX_FEED for feed in feeds.values())
    if not plain or len(feeds) != len(inputs) or opset < min(OPSETS):
        return None
    try:
        check_model(case.model)
        return Seedling(case, opset, {**feeds, **inner_values(case)[0]})
    except GraphcertError:
        return None


def find_seedling(rng: Random, backend: Description) -> Seedling | None:
    """Each family is as likely as any other, however many variants it has."""
    for _ in range(_TRIES):
        if families := _families(rng.choice(_AREAS)):
            seedling = _seedling(rng.choice(rng.choice(families)))
            with suppress(Unsupported):
                if seedling is not None and fit(seedling.case, backend):
                    return seedling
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
    for node in graph.node:
        for name in node.output:
            value = seedling.values.get(name)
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
