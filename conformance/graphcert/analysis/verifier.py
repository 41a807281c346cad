"""The plan verifier. It shows as much as the plan's detail allows."""

from collections.abc import Collection, Iterator, Sequence

from graphcert.analysis.facts import Facts
from graphcert.analysis.liveness import distinct_bytes_at, live_bytes
from graphcert.analysis.replay import Flaw, Replay
from graphcert.analysis.steps import flatten, label, leaves
from graphcert.interface import Step

_COMPUTED = ("activation", "gradient")


def flaws(facts: Facts, ordered: bool = True) -> Iterator[Flaw]:
    """All that is wrong with a plan. `ordered` says whether its steps are in running order."""
    yield from _missing_values(facts)
    yield from _mismatched_calls(facts)
    if not ordered:
        return
    yield from _early_reads(facts.steps)
    for graph in facts.plan.graphs:
        yield from _early_reads(leaves(graph.steps))
    if facts.regions:
        yield from overwrites(facts)
        yield from _understated_peak(facts)


def _free(steps: Sequence[Step], results: Collection[str]) -> dict[str, None]:
    """The values that these steps need but do not make, in order."""
    written = {name for step in steps for name in step.writes}
    needed = [*(name for step in steps for name in step.reads), *results]
    return dict.fromkeys(name for name in needed if name and name not in written)


def _missing_values(facts: Facts) -> Iterator[Flaw]:
    values, given = facts.plan.values, set(facts.main.inputs)
    for name in _free(facts.steps, facts.plan.anchors.values()):
        if name in values and values[name].kind in _COMPUTED and name not in given:
            yield Flaw(f"some step writes {name!r}", "none does", "value never written")


def _early_reads(steps: Sequence[Step]) -> Iterator[Flaw]:
    writers = {name: at for at, step in enumerate(steps) for name in step.writes if name}
    for at, step in enumerate(steps):
        for name in step.reads:
            if writers.get(name, -1) >= at:
                yield Flaw(
                    f"{label(step)} runs after {label(steps[writers[name]])}, which makes {name!r}",
                    f"they are steps {at} and {writers[name]}",
                    "read before write",
                )


def overwrites(facts: Facts) -> Iterator[Flaw]:
    anchors = list(facts.plan.anchors.values())
    made = {name for step in facts.steps + facts.inner_steps for name in step.writes}
    stored = [
        name for name, value in facts.plan.values.items() if value.kind in ("weight", "constant")
    ]
    at_start = _free(facts.steps, anchors) | dict.fromkeys(n for n in stored if n not in made)
    yield from Replay(facts, facts.steps, anchors).flaws(at_start)

    loops = [step for step in facts.steps + facts.inner_steps if step.kind == "loop"]
    repeated = {name for step in loops if step.trips not in (0, 1) for name in step.callees}
    for graph in facts.inner_graphs(facts.steps):
        steps = flatten(graph.steps)
        outer = _free(steps, graph.outputs)
        next_trip = [name for name in outer if graph.name in repeated and name not in graph.inputs]
        yield from Replay(facts, steps, [*graph.outputs, *next_trip]).flaws(outer)


def _mismatched_calls(facts: Facts) -> Iterator[Flaw]:
    pending = [step for graph in facts.plan.graphs for step in graph.steps]
    while pending:
        step = pending.pop()
        pending += step.body
        if step.kind == "call" and step.body and step.callees:
            callee = facts.graphs[step.callees[0]]
            if callee.steps and (difference := _difference(facts, step.body, callee.steps)):
                yield Flaw(
                    f"the body of {label(step)} is the graph {callee.name!r} that it calls",
                    difference,
                    "call differs from its callee",
                )


def _difference(facts: Facts, body: Sequence[Step], shared: Sequence[Step]) -> str:
    """How the steps bound at a call site depart from the shared ones; empty if they do not."""
    if len(body) != len(shared):
        return f"it has {len(body)} steps, and the graph has {len(shared)}"
    bound: dict[str, str] = {}
    made: dict[str, str] = {}
    for ours, theirs in zip(body, shared, strict=True):
        if _signature(ours) != _signature(theirs):
            return f"it has {label(ours)} where the graph has {label(theirs)}"
        pairs = zip((*theirs.reads, *theirs.writes), (*ours.reads, *ours.writes), strict=True)
        for formal, actual in pairs:
            if bound.setdefault(formal, actual) != actual:
                return f"{formal!r} stands for both {bound[formal]!r} and {actual!r}"
            if actual and made.get(actual, formal) != formal:
                return f"it reads its own {actual!r} where the graph reads {formal!r}"
            a, b = facts.plan.values.get(formal), facts.plan.values.get(actual)
            if a and b and (a.dtype, a.shape) != (b.dtype, b.shape):
                return f"{actual!r} has another shape or dtype than {formal!r}"
        made.update(zip(ours.writes, theirs.writes, strict=True))
    return ""


def _signature(step: Step) -> tuple[object, ...]:
    return step.op, len(step.reads), len(step.writes)


def _understated_peak(facts: Facts) -> Iterator[Flaw]:
    declared = facts.plan.peak_bytes
    if declared is None or not facts.steps:
        return
    profile = live_bytes(facts)
    at = profile.index(max(profile))
    if declared < profile[at] and declared < (live := distinct_bytes_at(facts, at)):
        yield Flaw(
            f"at most the declared {declared:,} bytes are live",
            f"{live:,} are live during {label(facts.steps[at])}",
            "peak understated",
        )
