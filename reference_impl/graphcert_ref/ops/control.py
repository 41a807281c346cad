"""If and Loop. Scan is imported as a Loop.

Subgraphs are closed: their last inputs, of kind "outer", are the node's last operands, bound by
reference. Carried values are copied in, and results are copied out.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from graphcert.interface import Array
from graphcert_ref.ir import Node, Type, Value
from graphcert_ref.ir.graph import ITERATION
from graphcert_ref.ops.definition import Backward, NoGradient, Op, Trait
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.foreign import put, take
from graphcert_ref.ops.registry import op


class Runner(Protocol):
    """A subgraph that is bound to its memory."""

    inputs: list[Array]
    outputs: list[Array]
    clock: Array

    def run(self) -> None: ...


class Control(Op, frozen=True):
    """An op that runs `node.graphs`."""

    traits: ClassVar[Trait] = Trait.UNIQUE | Trait.CHECKS_DATA
    types: tuple[Type, ...]

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in super().attributes().items() if name != "types"}

    def infer(self, *inputs: Value) -> Sequence[Type]:
        return self.types

    def scratch_bytes(self, node: Node) -> int:
        return max(graph.arena_bytes for graph in node.graphs)

    def cost(self, node: Node) -> float:
        return max(sum(inner.op.cost(inner) for inner in graph.nodes) for graph in node.graphs)

    def drive(self, graphs: Sequence[Runner], inputs: list[Array], outputs: list[Array]) -> None:
        raise NotImplementedError


def _copy(sources: Sequence[Array], targets: Sequence[Array]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if source.dtype == target.dtype:
            target[...] = source
        else:
            put(target, take(source))


@op()
class If(Control, frozen=True):
    """Operands: the condition, then the inputs of both branches."""

    def drive(self, graphs: Sequence[Runner], inputs: list[Array], outputs: list[Array]) -> None:
        branch = graphs[0 if take(inputs[0]).item() else 1]
        branch.run()
        _copy(branch.outputs, outputs)

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        wanted = [i for i, is_wanted in enumerate(at.wanted) if is_wanted]
        if any(at.inputs[i].value.is_dynamic for i in wanted):
            raise NoGradient("an operand's shape is known only at run time")
        grads = {i: grad for i, grad in enumerate(at.grads) if grad is not None}
        backward = If(tuple(at.inputs[i].value.type for i in wanted))
        results = g.emit(backward, *at.inputs, *grads.values())
        node = results[0].value.producer
        assert node is not None
        node.graphs = tuple(at.backward_branch(graph, grads, wanted) for graph in at.node.graphs)
        by_operand = dict(zip(wanted, results, strict=True))
        return [by_operand.get(i) for i in range(len(at.inputs))]


@op()
class Loop(Control, frozen=True):
    """Operands: the most trips, the first condition, the carried values, and the outer values.

    The body reads the trip number and then all but the first of those. It returns the condition,
    the carried values, and one slice of each stacked result.
    """

    carried: int
    trips: int | None
    """Set if the count is known before the run."""

    def cost(self, node: Node) -> float:
        return super().cost(node) * (self.trips or 1)

    def drive(self, graphs: Sequence[Runner], inputs: list[Array], outputs: list[Array]) -> None:
        (body,) = graphs
        count = 1 + self.carried
        state, latest = body.inputs[1 : 1 + count], body.outputs[:count]
        _copy(inputs[1 : 1 + count], state)
        stacked = list(zip(outputs[self.carried :], body.outputs[count:], strict=True))
        # A result of unknown length gathers its slices in a list.
        stacks: list[Any] = [[] if result.dtype.hasobject else result for result, _ in stacked]
        # The body may swap its carried values, so some must be set aside before any is written.
        at_risk = [any(np.may_share_memory(new, old) for old in state) for new in latest]
        enclosing = int(body.clock[ITERATION])
        for trip in range(take(inputs[0]).item()):
            if not take(state[0]).item():
                break
            body.inputs[0][...] = trip
            body.clock[ITERATION] = hash((enclosing, trip))
            body.run()
            for stack, (_, piece) in zip(stacks, stacked, strict=True):
                if isinstance(stack, list):
                    stack.append(take(piece))
                else:
                    stack[trip] = piece
            _copy([x.copy() if risk else x for x, risk in zip(latest, at_risk, strict=True)], state)
        body.clock[ITERATION] = enclosing
        _copy(state[1:], outputs[: self.carried])
        for stack, (result, piece), type in zip(
            stacks, stacked, self.types[self.carried :], strict=True
        ):
            if isinstance(stack, list):
                put(result, np.stack(stack) if stack else np.empty((0, *piece.shape), type.dtype))

    def gradient(self, g: Emitter, at: Backward) -> Sequence[Tensor | None]:
        raise NoGradient("its trip count is not known before the run")
