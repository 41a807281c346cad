"""Turn repeated runs of the schedule into calls of one shared graph."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from graphcert_ref.algorithms.repeats import Step, repeated_runs
from graphcert_ref.ir import Call, Module, Node, Value
from graphcert_ref.ops.definition import Trait
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.phases import is_implicit
from graphcert_ref.passes.schedule import units

_HEAVY, _LIGHT = 1000.0, 0.1


@dataclass(frozen=True)
class Outline(Pass):
    """A run is outlined if its steps, less those in calls inside it, are worth over `threshold`."""

    name = "outline"
    threshold: float = 1.0
    trim: bool = True

    def run(self, module: Module, log: Decisions) -> None:
        nodes = [node for graph in module.graphs() for node in graph.nodes]
        symbols: dict[Hashable, int] = {}
        numbers = [symbols.setdefault(_equivalence(node), len(symbols)) for node in nodes]
        if len(symbols) == len(nodes):
            return
        tensors: dict[Value, int] = {}
        steps = [
            Step(
                number,
                _HEAVY if Trait.HEAVY in node.op.traits else _LIGHT,
                [tensors.setdefault(value, len(tensors)) for value in node.inputs],
                [tensors.setdefault(value, len(tensors)) for value in node.outputs],
            )
            for number, node in zip(numbers, nodes, strict=True)
        ]
        sites = repeated_runs(
            steps,
            self.threshold,
            boundaries=_boundaries(module),
            results=[tensor for value, tensor in tensors.items() if value.is_output],
            tensor_bytes=[value.nbytes for value in tensors] if self.trim else None,
        )
        uses = Counter(site.match for site in sites)
        callees = [module.main.names.fresh(f"outlined_{match}") for match in uses]
        calls: list[Call] = []
        for start, length, match, parent in sites:
            calls.append(Call(callees[match], None if parent is None else calls[parent]))
            for node in nodes[start : start + length]:
                node.call = calls[-1]
            log.record(
                nodes[start],
                f"outlined: starts one of {uses[match]} equal runs of {length} steps",
            )


def _equivalence(node: Node) -> Hashable:
    if node.graphs or Trait.UNIQUE in node.op.traits:
        return node
    return (
        node.op.signature(),
        *(value.type for value in node.inputs),
        None,
        *(value.type for value in node.outputs),
        node.device,
        node.hint.outline_tag,
    )


def _boundaries(module: Module) -> list[int]:
    """Where the graph, the stage, the phase or the priority changes, and around implicit reruns."""
    implicit = is_implicit(module)
    sections = []
    for graph in module.graphs():
        found = units(module, graph)
        ranks = {
            s: rank for steps, rank in zip(found.steps, found.ranks, strict=True) for s in steps
        }
        sections += [
            (graph, ranks[step], implicit and node.role == "recompute")
            for step, node in enumerate(graph.nodes)
        ]
    return [at for at in range(1, len(sections)) if sections[at] != sections[at - 1]]
