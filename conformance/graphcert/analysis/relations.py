"""Each step's relation to the loss."""

from typing import Literal

from onnx import GraphProto

from graphcert.analysis.facts import Facts
from graphcert.models import live_nodes

Relation = Literal["ToLoss", "FromLoss", "ToFromLoss", "FromToLoss"]


def relations(facts: Facts, graph: GraphProto, loss: str) -> list[Relation]:
    """One for each of `facts.leaves`.

    ToLoss:     a forward step of a node that leads to the loss in the model, pruned or not.
    FromLoss:   works on gradients, or lies downstream of a step that does.
    ToFromLoss: feeds the backward pass without depending on the loss.
    FromToLoss: anything else, such as a side branch of the forward pass.
    """
    to_loss = {graph.node[at].name for at in live_nodes(graph, [loss])}
    backward = {name for name, value in facts.plan.values.items() if value.kind == "gradient"}
    found: list[Relation] = []
    for step in facts.leaves:
        if step.role == "forward" and to_loss.intersection(step.origins):
            found.append("ToLoss")
        elif step.role == "gradient" or not backward.isdisjoint((*step.reads, *step.writes)):
            found.append("FromLoss")
            backward.update(filter(None, step.writes))
        else:
            found.append("FromToLoss")
    read_by_backward: set[str] = set()
    for at, step in reversed(list(enumerate(facts.leaves))):
        if found[at] == "FromToLoss" and not read_by_backward.isdisjoint(step.writes):
            found[at] = "ToFromLoss"
        if found[at] in ("FromLoss", "ToFromLoss"):
            read_by_backward.update(filter(None, step.reads))
    return found
