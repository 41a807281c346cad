"""The module in the kit's neutral form."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from graphcert import interface
from graphcert.interface.plan import StepKind, ValueKind
from graphcert_ref.ir import Buffer, Graph, Module, Node, Value
from graphcert_ref.ir.calls import Site, nest
from graphcert_ref.ops.control import Loop
from graphcert_ref.ops.kinds import select_layout

Naming = Callable[[Sequence[Value]], str]
"""The name of the value that stands at one position in each of some equivalent sites."""

_KINDS: dict[str, ValueKind] = {
    "input": "input",
    "outer": "input",
    "constant": "constant",
    "weight": "weight",
    "state": "state",
    "accumulator": "state",
    "stash": "state",
    "activation": "activation",
    "gradient": "gradient",
}


def plan_of(module: Module) -> interface.Plan:
    return _Describer(module).plan()


class _Describer:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._graphs: list[interface.Graph] = []
        self._values: dict[str, interface.Value] = {}
        self._buffers: dict[str, interface.Buffer] = {}
        self._sites: dict[str, list[Site]] = {}
        self._outer_names: dict[Value, str] = {}
        self._starts: dict[Buffer, interface.Place] = {}

    def plan(self) -> interface.Plan:
        module = self._module
        self._graph(module.main, 0)
        for callee, sites in self._sites.items():
            self._callee(callee, sites)
        anchors = {a: v.name for a, v in zip(module.anchors, module.main.outputs, strict=False)}
        if module.loss_scale is None:  # autodiff has not run
            anchors = {a: name for a, name in anchors.items() if not module.is_gradient(a)}
        peak = module.main.peak_bytes
        return interface.Plan(self._graphs, self._values, self._buffers, anchors, peak)

    def _name(self, value: Value) -> str:
        return self._outer_names.get(value, value.name)

    def _graph(self, graph: Graph, base: int) -> None:
        for value in graph.values():
            if value.kind != "outer":
                self._values[value.name] = _value(value, self._place(value, base))
        items = nest(graph.nodes)
        pending = list(items)
        for item in pending:
            if isinstance(item, Site):
                self._sites.setdefault(item.callee, []).append(item)
                pending += item.items
        steps = [self._step([item], lambda values: self._name(values[0])) for item in items]
        inputs = [value.name for value in graph.inputs if value.kind != "outer"]
        outputs = list(map(self._name, graph.outputs))
        self._graphs.append(interface.Graph(graph.name, steps, inputs, outputs))
        for node in graph.nodes:
            for value, operand in node.outer_values():
                name = self._outer_names[value] = self._name(operand)
                if value.place and (place := self._values[name].place):
                    self._starts[value.place.buffer] = place
            for inner in node.graphs:
                self._graph(inner, base + ((node.scratch and node.scratch.offset) or 0))

    def _callee(self, callee: str, sites: list[Site]) -> None:
        """Its values have no place, as each site binds them to its own."""
        formals: dict[tuple[Value, ...], str] = {}

        def formal(values: Sequence[Value]) -> str:
            name = formals.setdefault(tuple(values), f"{callee}/{len(formals)}")
            self._values[name] = _value(values[0], None)
            return name

        call = self._step(sites, formal)
        self._graphs.append(interface.Graph(callee, call.body, call.reads, call.writes))

    def _step(self, peers: Sequence[Node | Site], naming: Naming) -> interface.Step:
        """The step for one node or site, or for the same position in all sites of a callee."""
        nodes = [peer for peer in peers if isinstance(peer, Node)]
        if not nodes:
            return self._call([peer for peer in peers if isinstance(peer, Site)], naming)
        node = nodes[0]
        kind: StepKind = "view" if _moves_no_data(node) else "fused" if node.body else "compute"
        if node.graphs:
            kind = "loop" if isinstance(node.op, Loop) else "branch"
        body = zip(*(peer.body for peer in nodes), strict=True)
        for part in node.body:  # values that never leave a fused step
            for value in (*part.inputs, *part.outputs):
                self._values.setdefault(value.name, _value(value, None))
        return interface.Step(
            op=node.op.name,
            role=node.role,
            origins=node.origins,
            reads=[naming(v) for v in zip(*(peer.inputs for peer in nodes), strict=True)],
            writes=[naming(v) for v in zip(*(peer.outputs for peer in nodes), strict=True)],
            kind=kind,
            name=node.name,
            callees=[graph.name for graph in node.graphs],
            body=[self._step(parts, naming) for parts in body],
            trips=getattr(node.op, "trips", None),
            scratch_bytes=node.scratch.size if node.scratch and not node.graphs else 0,
            device=node.device,
            stage=node.stage,
            once_per_batch=node.once_per_batch,
            notes=node.notes,
        )

    def _call(self, sites: list[Site], naming: Naming) -> interface.Step:
        columns = zip(*(site.items for site in sites), strict=True)
        body = [self._step(peers, naming) for peers in columns]
        written = {name for step in body for name in step.writes}
        reads = dict.fromkeys(name for step in body for name in step.reads if name not in written)
        escaping = {value for site in sites for value in site.outputs()}
        made = zip(
            *([v for node in site.nodes for v in node.outputs] for site in sites), strict=True
        )
        first, roles = sites[0].nodes[0], {step.role for step in body}
        return interface.Step(
            op="Call",
            role=first.role if len(roles) == 1 else "other",
            origins=list(dict.fromkeys(name for step in body for name in step.origins)),
            reads=list(reads),
            writes=[naming(values) for values in made if not escaping.isdisjoint(values)],
            kind="call",
            callees=[sites[0].callee],
            body=body,
            device=first.device,
            stage=first.stage,
            once_per_batch=first.once_per_batch,
        )

    def _place(self, value: Value, base: int) -> interface.Place | None:
        if value.place is None:
            return None
        buffer, layout = value.place
        if buffer not in self._starts:
            name = f"buffer{len(self._buffers)}"
            offset = None if buffer.offset is None else base + buffer.offset
            self._buffers[name] = interface.Buffer(buffer.size, offset, buffer.persistent)
            self._starts[buffer] = interface.Place(name)
        start, size = self._starts[buffer], value.dtype.itemsize
        strides = None if layout.is_dense else [step * size for step in layout.strides]
        return interface.Place(start.buffer, start.offset + layout.offset * size, strides)


def _moves_no_data(node: Node) -> bool:
    """A Pad around its operand counts, though it runs to fill its border."""
    if node.is_view or len(node.inputs) != 1 or not (slots := node.op.slots(node)):
        return node.is_view
    operand, result = node.inputs[0].place, node.output.place
    if operand is None or result is None or operand.buffer is not result.buffer:
        return False
    inside = select_layout(result.layout, itemgetter((*slots[0], ...)))
    return inside is not None and 0 not in inside.shape and inside.offset == operand.layout.offset


def _value(value: Value, place: interface.Place | None) -> interface.Value:
    return interface.Value(_dtype_name(value.dtype), value.type.shape, _KINDS[value.kind], place)


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # numpy works this out in Python, each time
