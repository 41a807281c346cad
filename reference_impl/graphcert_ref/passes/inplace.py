"""Let results share memory with operands: as views, by overwriting, or inside a Concat or Pad."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf
from operator import itemgetter
from typing import Literal, NamedTuple

from graphcert_ref.algorithms.aliasing import Aliases, Derive, Refused, Storage, Tensor
from graphcert_ref.algorithms.order import GrowingOrder
from graphcert_ref.ir import Buffer, Call, Module, Node, Place, Value
from graphcert_ref.ops.definition import Trait
from graphcert_ref.ops.kinds import select_layout
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.buffers import own_buffer
from graphcert_ref.passes.phases import is_backward
from graphcert_ref.passes.schedule import units

_LONGEST_DELAY = 256
"""Without a hint, no overwrite waits for a reader further down the schedule than this. Waiting
longer would keep more alive than it saves, and the cycle checks would not stay linear."""


class _Proposal(NamedTuple):
    priority: float
    step: int
    kind: Literal["view", "overwrite", "gather", "surround"]
    operand: int = 0


@dataclass(frozen=True)
class Inplace(Pass):
    """Greedy: the highest priority first, then the later node, then operands from the left."""

    name = "inplace"

    def run(self, module: Module, log: Decisions) -> None:
        rewrite = _Rewrite(module)
        rewrite.decide(log)
        rewrite.apply()


def _proposals(step: int, node: Node) -> Iterator[_Proposal]:
    op, hint = node.op, node.hint
    if node.overwrites or not node.inputs or not node.outputs or not node.output.size:
        return
    if any(value.is_dynamic for value in node.inputs):
        return

    def priority(operand: int | None) -> float:
        hinted = operand is None or hint.inplace_operand in (None, operand)
        given = hint.inplace_priority if hinted else None
        return op.inplace_priority if given is None else given

    if Trait.VIEW in op.traits:
        yield _Proposal(priority(0), step, "view")
    elif operands := op.overwritable(node):
        yield from (_Proposal(priority(i), step, "overwrite", i) for i in operands)
    elif op.slots(node):
        filled = sum(value.size for value in node.inputs) == node.output.size
        yield _Proposal(priority(None), step, "gather" if filled else "surround")


class _Precedence:
    """The order of the nodes of all graphs, as overwrites constrain it further."""

    def __init__(self, module: Module) -> None:
        self._graphs = module.graphs()
        self.nodes: list[Node] = []
        self.patient = False
        self.allowance = inf
        """The bytes of the results that the next overwrite may still pull ahead of itself."""
        self._edges: list[tuple[Node, Node]] = []
        self._unit_of: dict[Node, tuple[int, int]] = {}
        self._ranks: list[int] = []
        predecessors: list[list[int]] = []
        for graph in self._graphs:
            found, base = units(module, graph), len(predecessors)
            for unit, steps in enumerate(found.steps, base):
                for index, step in enumerate(steps):
                    self._unit_of[graph.nodes[step]] = (unit, index)
            predecessors += [[base + unit for unit in before] for before in found.predecessors]
            self._ranks += found.ranks
            self.nodes += graph.nodes
        self._order = GrowingOrder(predecessors)

    def require(self, reader: int, writer: int, tensor: str) -> Callable[[], object]:
        reading, writing = self.nodes[reader], self.nodes[writer]
        (first, index), (second, other_index) = self._unit_of[reading], self._unit_of[writing]
        position = self._order.position
        if first == second:
            legal = index < other_index
        else:
            if position[first] > position[second]:
                self.allowance -= sum(value.nbytes for value in reading.outputs)
            # Hoisting a rerun or a gradient into the forward pass would undo what recompute saves.
            legal = (
                self._ranks[first] <= self._ranks[second]
                and not (writing.role == "forward" and is_backward(reading))
                and (self.patient or position[first] - position[second] <= _LONGEST_DELAY)
                and (self.patient or self.allowance >= 0)
                and self._order.add(first, second)
            )
        if not legal:
            raise Refused(f"{_label(reading)} reads {tensor} later")
        self._edges.append((reading, writing))
        return partial(self._undo, first, second)

    def _undo(self, first: int, second: int) -> None:
        self._edges.pop()
        if first != second:
            self._order.undo(first, second)

    def apply(self) -> None:
        def key(node: Node) -> tuple[int, int]:
            unit, index = self._unit_of[node]
            return self._order.position[unit], index

        for reader, writer in self._edges:
            self._graphs[0].order(reader, writer)
        for graph in self._graphs:
            graph.nodes.sort(key=key)


class _Rewrite:
    """All graphs are decided together, as a callee may have sites in several."""

    def __init__(self, module: Module) -> None:
        self._precedence = _Precedence(module)
        self._nodes = self._precedence.nodes
        self._is_thrifty = not module.request.inplace or module.request.memory_budget is not None
        self._fed, self._anchors = set(module.main.inputs), set(module.main.outputs)
        self._step_of = {node: step for step, node in enumerate(self._nodes)}
        self._tensors: dict[Value, Tensor] = {}
        self._dense = _viewed_inside(self._nodes)
        self._aliases = Aliases(self._precedence)
        for step, node in enumerate(self._nodes):
            for result, operand in node.overwrites.items():
                old, new = self._tensor(node.inputs[operand]), self._tensor(node.outputs[result])
                self._aliases.update(step, old, new)
        self._aliases.commit()

    def decide(self, log: Decisions) -> None:
        nodes = self._nodes
        proposals = [p for step, node in enumerate(nodes) for p in _proposals(step, node)]
        proposals.sort(key=itemgetter(0, 1), reverse=True)
        twins = _twins(nodes)
        forbidden = {p.step for p in proposals if p.priority <= 0}
        settled: set[int] = set()
        for proposal in proposals:
            if proposal.step in settled:
                continue
            # A view is not run at all, so the sites of one shared graph must agree on it.
            is_view = proposal.kind in ("view", "gather")
            steps = twins.get(proposal.step, [proposal.step]) if is_view else [proposal.step]
            try:
                if proposal.priority <= 0 or (is_view and not forbidden.isdisjoint(steps)):
                    raise Refused("its priority is not above zero")
                reasons = [self._try(proposal, step) for step in reversed(steps)][::-1]
            except Refused as refusal:
                self._aliases.roll_back()
                reasons = [f"not in place: {refusal}"] * len(steps)
                settled.update(steps if is_view else ())
            else:
                self._aliases.commit()
                settled.update(steps)
                for step in steps:
                    nodes[step].is_view = is_view
                if proposal.kind == "overwrite":
                    nodes[proposal.step].overwrites = {0: proposal.operand}
            for step, reason in zip(steps, reasons, strict=True):
                log.record(nodes[step], reason)

    def _try(self, proposal: _Proposal, step: int) -> str:
        node = self._nodes[step]
        self._precedence.patient = node.hint.inplace_priority is not None
        operand = node.inputs[proposal.operand]
        self._precedence.allowance = operand.nbytes if self._is_thrifty else inf
        source, result = self._tensor(operand), self._tensor(node.output)
        if proposal.kind == "view":
            self._aliases.view(source, result, node.op.view)
            return f"in place: a view of {operand.name}"
        if proposal.kind == "gather":
            for part, slot in zip(node.inputs, node.op.slots(node), strict=True):
                if part.size:
                    self._aliases.gather(self._tensor(part), result, _within(slot))
            return "in place: its operands are produced inside its result"
        if len(operand.readers[node]) > 1:
            raise Refused(f"it reads {operand.name} twice")
        if proposal.kind == "surround":
            self._aliases.surround(step, source, result, _within(node.op.slots(node)[0]))
            return f"in place: {operand.name} is produced inside its result"
        self._aliases.overwrite(step, source, result)
        return f"in place: it overwrites {operand.name}"

    def _tensor(self, value: Value) -> Tensor:
        if (tensor := self._tensors.get(value)) is None:
            # The latest reader is the likeliest to forbid an overwrite, so it is asked first.
            readers = sorted(map(self._step_of.__getitem__, value.readers), reverse=True)
            protected = self._protection(value)
            pinned = value.data is not None or value.kind == "outer"
            tensor = Tensor(
                value.name, value.shape, readers, protected, pinned, value in self._dense
            )
            self._tensors[value] = tensor
        return tensor

    def _protection(self, value: Value) -> str | None:
        if value.data is not None or (value.producer and value.producer.op.updates()):
            return f"{value.name} is stored ({value.kind})"
        if value in self._anchors:
            return f"{value.name} is an anchor"
        if value.is_output:
            return f"{value.name} is a result of the subgraph"
        if value.producer is None and value not in self._fed:
            return f"{value.name} comes from outside the subgraph"
        return None

    def apply(self) -> None:
        buffers: dict[Storage, Buffer] = {
            tensor.storage: own_buffer(value)
            for value, tensor in self._tensors.items()
            if tensor.storage.owner is tensor
        }
        for value, tensor in self._tensors.items():
            value.place = Place(buffers[tensor.storage], tensor.place)
        self._precedence.apply()


def _viewed_inside(nodes: list[Node]) -> set[Value]:
    """The operands that a subgraph takes views of, which it plans as if they were row-major."""
    found: set[Value] = set()
    for node in nodes:  # innermost graphs first
        for value, operand in node.outer_values() if node.graphs else ():
            if value in found or any(Trait.VIEW in reader.op.traits for reader in value.readers):
                found.add(operand)
    return found


def _twins(nodes: list[Node]) -> dict[int, list[int]]:
    """For each step in a call, the steps at its position in all sites of that callee."""
    seen: Counter[Call] = Counter()
    groups: dict[tuple[str, int], list[int]] = {}
    for step, node in enumerate(nodes):
        if node.call:
            groups.setdefault((node.call.callee, seen[node.call]), []).append(step)
            seen[node.call] += 1
    return {step: group for group in groups.values() for step in group}


def _within(slot: tuple[slice, ...]) -> Derive:
    return partial(select_layout, select=itemgetter((*slot, ...)))


def _label(node: Node) -> str:
    name = node.name or node.op.name
    return name if node.role == "forward" else f"the {node.role} step of {name}"
