"""Checks of what is recomputed, and when."""

from collections import Counter
from collections.abc import Sequence

from graphcert.analysis.counts import run_counts
from graphcert.analysis.facts import facts_of
from graphcert.analysis.steps import label
from graphcert.checks.base import Check, Evidence, Held, NothingToCheck, Violation
from graphcert.checks.bounds import ORDER_AND_ORIGINS, Bounded, listed, require_shown
from graphcert.interface import Capability, Executed, Step
from graphcert.judge.verdict import Basis


def _basis(evidence: Evidence) -> Basis:
    is_traced = evidence.seen.runs and evidence.seen.runs[0].trace is not None
    return "measured" if is_traced else "declared"


def _one_micro_batch(evidence: Evidence) -> Sequence[Step | Executed]:
    """What really ran, if the backend shows that; else what it planned."""
    if _basis(evidence) == "measured":
        return [step for step in evidence.trace if step.micro_batch == 0]
    return facts_of(evidence.plan).leaves


def _counts(evidence: Evidence) -> dict[str, Counter[str]]:
    op_types = {node.name: node.op_type for node in evidence.case.model.graph.node}
    return run_counts(_one_micro_batch(evidence), op_types)


class Recomputed(Bounded, frozen=True, kw_only=True):
    """Counts how many of these nodes are recomputed. No nodes means all of the model's.

    Lost origins never count against a backend: they leave the check with nothing to see.
    """

    nodes: tuple[str, ...] = ()

    def basis_in(self, evidence: Evidence) -> Basis:
        return _basis(evidence)

    def judge(self, evidence: Evidence) -> Held:
        counts = _counts(evidence)
        nodes = self.nodes or [node.name for node in evidence.case.model.graph.node]
        shown = [node for node in nodes if node in counts]
        if not shown:
            require_shown(nodes, counts)
        rerun = [node for node in shown if counts[node]["recompute"]]
        steps = _one_micro_batch(evidence)
        nameless = any(step.role == "recompute" and not step.origins for step in steps)
        if nameless and len(rerun) < len(nodes):
            raise NothingToCheck("some recomputed steps have no origin")
        if len(rerun) < (self.exactly or self.at_least) and (rerun or self.nodes):
            require_shown(self.nodes, counts)
        self.require(len(rerun), f"of {listed(nodes)} recomputed", "reruns", listed(rerun))
        return Held(f"{len(rerun)} of {len(shown)} nodes recomputed")


class RunTwice(Check, frozen=True):
    """Each of these nodes has a forward run and a later one."""

    nodes: tuple[str, ...]

    def basis_in(self, evidence: Evidence) -> Basis:
        return _basis(evidence)

    def judge(self, evidence: Evidence) -> Held:
        counts = _counts(evidence)
        require_shown(self.nodes, counts)
        Recomputed(self.rule, nodes=self.nodes, exactly=len(self.nodes)).judge(evidence)
        if once := [node for node in self.nodes if not counts[node]["forward"]]:
            raise NothingToCheck(f"no forward step has its origin in {listed(once)}")
        return Held(f"{sum(counts[node].total() for node in self.nodes)} runs")


class OnlyTheseRerun(Check, frozen=True):
    """In a real run these nodes are rerun once each, and each step of the plan runs once."""

    basis = "measured"
    shows = (Capability.TRACE, Capability.PLAN_ORIGINS)

    nodes: tuple[str, ...]

    def judge(self, evidence: Evidence) -> None:
        counts = _counts(evidence)
        for node in sorted({*self.nodes, *counts}):
            runs = counts.get(node, Counter())
            reruns = int(node in self.nodes)
            if runs["recompute"] != reruns or runs["forward"] > 1:
                raise Violation(
                    f"{node} runs forward at most once, and has {reruns} reruns",
                    f"{runs['forward']} forward runs and {runs['recompute']} reruns",
                    "wrong number of reruns",
                )
        planned = Counter(map(label, facts_of(evidence.plan).leaves))
        if extra := Counter(map(label, _one_micro_batch(evidence))) - planned:
            raise Violation("each step runs once", f"{listed(extra)} ran again", "step repeated")


class RerunsAreJustInTime(Check, frozen=True):
    """Reruns follow the forward pass, with only other reruns between each and its first reader."""

    shows = ORDER_AND_ORIGINS

    def judge(self, evidence: Evidence) -> None:
        steps = facts_of(evidence.plan).leaves
        if not any(step.role == "recompute" for step in steps):
            raise NothingToCheck("no step is recomputed")
        wanted: set[str] = set()
        forward_to_come = False
        for step in reversed(steps):
            if step.role != "recompute":
                # A view moves no data, so it does not end the wait.
                wanted = wanted | set(step.reads) if step.kind == "view" else set(step.reads)
                forward_to_come |= step.role == "forward"
            elif forward_to_come or wanted.isdisjoint(step.writes):
                raise Violation(
                    f"{label(step)} runs just before the backward step that needs it",
                    "other work comes between",
                    "rerun too early",
                )
            else:
                wanted.update(step.reads)
