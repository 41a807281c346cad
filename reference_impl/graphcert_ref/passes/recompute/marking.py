"""Which nodes each recompute mode drops. The user's own marks always win."""

from collections.abc import Callable, Iterable

from graphcert.interface.request import RecomputeMode
from graphcert_ref.algorithms.recomputation import shrinking_intervals
from graphcert_ref.ir import Module, Node
from graphcert_ref.ops.definition import Trait
from graphcert_ref.passes.phases import is_implicit
from graphcert_ref.passes.recompute.cloning import Marks
from graphcert_ref.passes.recompute.costs import can_rerun, nearly_free


def marks_for(module: Module, mode: RecomputeMode) -> Marks:
    if mode == "none" or module.loss is None:
        return {}
    nodes = module.main.nodes
    marks = {n: "it is marked so" for n in nodes if n.mark == "recompute" and can_rerun(n)}
    choose, reason = _MODES[mode]
    return marks | {n: reason for n in choose(module) if n.mark is None and can_rerun(n)}


def _to_loss(module: Module) -> list[Node]:
    return [node for node in module.main.nodes if node.to_loss and node.role == "forward"]


def _norms(module: Module) -> Iterable[Node]:
    return (node for node in _to_loss(module) if Trait.NORM in node.op.traits)


def _between_checkpoints(module: Module) -> Iterable[Node]:
    nodes = _to_loss(module)
    position = {node: at for at, node in enumerate(nodes)}
    kept = shrinking_intervals(
        [sum(value.nbytes for value in node.outputs) for node in nodes],
        [
            max((position.get(r, 0) for value in node.outputs for r in value.readers), default=0)
            for node in nodes
        ],
    )
    return (node for at, node in enumerate(nodes) if at not in kept)


def _all(module: Module, last_stage: int | None = None) -> Iterable[Node]:
    """The implicit form would rerun the last segment at once, so it keeps that one."""
    nodes = _to_loss(module)
    if not is_implicit(module):
        return nodes
    last_segment: set[Node] = set()
    for node in reversed(nodes):
        readers = [r for value in node.outputs for r in value.readers if r.to_loss]
        next_to_loss = not readers or not last_segment.isdisjoint(readers)
        if next_to_loss and node.mark != "checkpoint" and last_stage in (None, node.stage):
            last_segment.add(node)
    return (node for node in nodes if node not in last_segment)


_MODES: dict[RecomputeMode, tuple[Callable[[Module], Iterable[Node]], str]] = {
    "manual": (lambda module: (), ""),
    "norm_only": (_norms, "it is a norm"),
    "standard": (_between_checkpoints, "it lies between two checkpoints"),
    "all": (_all, "it is not a checkpoint"),
    "pipeline": (lambda module: _all(module, module.loss_stage), "it lies inside its stage"),
    "auto": (nearly_free, "it lowers the peak for very little work"),
}
