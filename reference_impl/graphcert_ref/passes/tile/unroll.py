"""Rewrites a stretch of the schedule to do all its work on one slice, and then on the next."""

from collections.abc import Mapping, Sequence

from graphcert_ref.ir import Graph, Node, Value
from graphcert_ref.ops.emitter import Emitter, Tensor
from graphcert_ref.ops.fused import Fused
from graphcert_ref.ops.views import narrow
from graphcert_ref.passes.base import Decisions
from graphcert_ref.passes.rewriting import take_over
from graphcert_ref.passes.tile.axes import Cut


def unroll(
    graph: Graph, stretch: Sequence[Node], cuts: Mapping[Node, Cut], tiles: int, log: Decisions
) -> list[Node]:
    """Returns the stretch's new nodes. No cut node in it may need all the tiles of another."""
    nodes = [node for node in stretch if node in cuts]
    inside, first_new = set(nodes), len(graph.nodes)
    escaping = {
        value: axis
        for node in nodes
        for value, axis in zip(node.outputs, cuts[node].results, strict=True)
        if value.is_output or not inside.issuperset(value.readers)
    }
    pieces: dict[Value, list[Tensor]] = {value: [] for value in escaping}
    previous: Node | None = None
    for tile in range(tiles):
        own: dict[tuple[Value, int | None], Value] = {}
        for node in nodes:
            g, cut, start = Emitter(graph, node), cuts[node], len(graph.nodes)
            operands = list(zip(node.inputs, cut.operands, strict=True))
            for value, axis in operands:
                if (value, axis) not in own:
                    own[value, axis] = _slice(Tensor(g, value), axis, tile, tiles)
            twin = graph.add(cut.op_for(node, tiles), [own[x] for x in operands], like=node)
            twin.body, twin.notes = _body_for(graph, twin, node.body), node.notes
            log.record(twin, f"tile {tile + 1} of {tiles}")
            for whole, axis, part in zip(node.outputs, cut.results, twin.outputs, strict=True):
                own[whole, axis] = part
                if whole in escaping:
                    so_far = pieces[whole]
                    is_added = axis is None and so_far
                    so_far.append(so_far.pop() + Tensor(g, part) if is_added else Tensor(g, part))
            # The order is the point of tiling, so it is not left to the scheduler.
            for new in graph.nodes[start:]:
                if previous is not None:
                    graph.order(previous, new)
                previous = new
            for earlier in node.after.keys() - inside if tile == 0 else ():
                graph.order(earlier, twin, node.after[earlier])
            for later in node.before.keys() - inside if tile == tiles - 1 else ():
                graph.order(twin, later, node.before[later])
    for node in nodes:
        graph.remove(node)
    for whole, axis in escaping.items():
        parts = pieces[whole]
        take_over(whole, (parts[0] if axis is None else parts[0].g.Concat(*parts, axis=axis)).value)
    return [*graph.nodes[first_new:], *(node for node in stretch if node not in inside)]


def _body_for(graph: Graph, twin: Node, whole: Sequence[Node]) -> list[Node]:
    """The parts of a fused tile, on the tile's own values, for the plan and the cost."""
    if not isinstance(twin.op, Fused):
        return []
    values, body = list(twin.inputs), []
    results = dict(zip(twin.op.results, twin.outputs, strict=True))
    for original, member in zip(whole, twin.op.members, strict=True):
        part = Node(original.op, original)
        part.inputs = [values[at] for at in member.operands]
        for old, type in zip(original.outputs, member.op.result_types(part.inputs), strict=True):
            values.append(results.get(len(values)) or graph.value(old.name, type, old.kind))
            part.outputs.append(values[-1])
        body.append(part)
    return body


def _slice(x: Tensor, axis: int | None, tile: int, tiles: int) -> Value:
    if axis is None:
        return x.value
    length = x.shape[axis] // tiles
    return narrow(x, axis, tile * length, (tile + 1) * length).value
