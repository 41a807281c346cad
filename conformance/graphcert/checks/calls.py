"""Checks of what is outlined into shared graphs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from graphcert.analysis.facts import facts_of
from graphcert.analysis.steps import leaves
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.bounds import Bounded, listed
from graphcert.interface import Capability, Step

_CALLS_AND_ORIGINS = (Capability.PLAN_CALLS, Capability.PLAN_ORIGINS)


def _sites(evidence: Evidence) -> dict[str, list[Step]]:
    """The calls of each graph, nested ones included, in running order."""
    facts = facts_of(evidence.plan)
    graphs = [facts.main, *facts.inner_graphs(facts.steps)]
    sites: dict[str, list[Step]] = {}
    pending = [step for graph in graphs for step in graph.steps][::-1]
    while pending:
        step = pending.pop()
        if step.kind == "call" and step.callees:
            sites.setdefault(step.callees[0], []).append(step)
        pending += reversed(step.body)
    return sites


def _nodes(site: Step) -> Iterator[str]:
    """The nodes that a call evaluates. Gradient steps only borrow their node's name."""
    for step in leaves([site]):
        yield from step.origins if step.role in ("forward", "recompute") else ()


class Graphs(Bounded, frozen=True):
    """Counts the plan's graphs, the main one included."""

    shows = (Capability.PLAN_CALLS,)

    def judge(self, evidence: Evidence) -> None:
        self.require(len(facts_of(evidence.plan).graphs), "graphs", "graphs")


class SharedGraphs(Bounded, frozen=True):
    """Counts the graphs that are called from two sites or more."""

    shows = (Capability.PLAN_CALLS,)

    def judge(self, evidence: Evidence) -> None:
        shared = [name for name, sites in _sites(evidence).items() if len(sites) > 1]
        self.require(len(shared), "graphs with several callers", "shared graphs", listed(shared))


class Share(Check, frozen=True):
    """Whether one graph, called from different sites, runs these two nodes."""

    shows = _CALLS_AND_ORIGINS

    nodes: tuple[str, str]
    expected: bool = True

    def judge(self, evidence: Evidence) -> None:
        facts = facts_of(evidence.plan)
        if not any(step.origins for step in facts.leaves + facts.inner_steps):
            raise NothingToCheck("no step has an origin")
        slots: dict[str, set[tuple[str, int]]] = {node: set() for node in self.nodes}
        for graph, sites in _sites(evidence).items():
            for site in sites:
                for at, step in enumerate(leaves([site])):
                    # One step that stands for both nodes is a merge or a fusion, not sharing.
                    own = slots.keys() & set(step.origins)
                    if len(own) == 1 and step.role == "forward":
                        slots[own.pop()].add((graph, at))
        first, second = slots.values()
        if bool(first & second) != self.expected:
            verb = "share" if self.expected else "do not share"
            seen = "they do not" if self.expected else f"both run as {min(first & second)[0]!r}"
            symptom = "not shared" if self.expected else "wrongly shared"
            raise Violation(f"{' and '.join(self.nodes)} {verb} a graph", seen, symptom)


class CallersAreAlike(Check, frozen=True):
    """The sites that call one graph do not stand for different ones of these ops.

    They must be ops that no rewrite can turn into each other.
    """

    shows = _CALLS_AND_ORIGINS

    ops: tuple[str, ...]

    def judge(self, evidence: Evidence) -> Held:
        nodes = evidence.case.model.graph.node
        op_types = {node.name: node.op_type for node in nodes if node.op_type in self.ops}
        compared = 0
        for graph, sites in _sites(evidence).items():
            # A site may have lost some of its origins, so only those that show as many compare.
            first_of_size: dict[int, list[str]] = {}
            for site in sites:
                ops = sorted(op_types[node] for node in set(_nodes(site)) & op_types.keys())
                if not ops or (other := first_of_size.setdefault(len(ops), ops)) is ops:
                    continue
                compared += 1
                if ops != other:
                    expected = f"the callers of {graph!r} do the same work"
                    seen = f"one stands for {listed(other)}, and another for {listed(ops)}"
                    raise Violation(expected, seen, "unlike callers")
        if not compared:
            raise NothingToCheck("no graph has two callers with origins")
        return Held(f"{compared} pairs of callers")


class Matches(Check, frozen=True):
    """In a model that is one chain, the shared graphs are these: (starts, length) for each."""

    shows = _CALLS_AND_ORIGINS

    matches: Sequence[tuple[tuple[int, ...], int]]

    def judge(self, evidence: Evidence) -> None:
        index = {node.name: at for at, node in enumerate(evidence.case.model.graph.node)}
        seen = Counter[tuple[tuple[int, ...], int]]()
        for sites in _sites(evidence).values():
            runs = [[index[node] for node in _nodes(site) if node in index] for site in sites]
            seen[tuple(sorted(min(run, default=-1) for run in runs)), len(runs[0])] += 1
        if seen != Counter(self.matches):
            expected, found = sorted(self.matches), sorted(seen.elements())
            raise Violation(f"(starts, length): {expected}", str(found), "other matches")
