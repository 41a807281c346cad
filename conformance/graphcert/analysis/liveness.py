"""When each buffer is live, and the peak that follows."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

from graphcert.analysis.facts import Facts
from graphcert.analysis.steps import CONTROL_FLOW, flatten
from graphcert.interface import Step

Lifetimes = dict[str, tuple[int, int]]


def lifetimes(facts: Facts) -> Lifetimes:
    """The first and last position in `facts.steps` of each buffer that is not persistent.

    What no step writes (a feed) is there from the start. Anchors stay to the end, and state, such
    as an accumulator, is live throughout.
    """
    return _lifetimes(facts, facts.steps, facts.plan.anchors.values(), ())


def live_bytes(facts: Facts) -> list[int]:
    """The bytes live during each of `facts.steps`, scratch included."""
    return _live_bytes(facts, facts.steps, lifetimes(facts), (), {})


def peak_bytes(facts: Facts) -> int:
    return max(live_bytes(facts), default=0)


def distinct_bytes_at(facts: Facts, position: int) -> int:
    """The bytes of the buffers live at one step, counting once those that meet in the arena."""
    buffers = facts.plan.buffers
    live = [
        buffers[b] for b, (first, last) in lifetimes(facts).items() if first <= position <= last
    ]
    total = sum(buffer.size for buffer in live if buffer.arena_offset is None)
    reach = 0
    for start, size in sorted((b.arena_offset, b.size) for b in live if b.arena_offset is not None):
        total += max(0, start + size - max(start, reach))
        reach = max(reach, start + size)
    return total + facts.steps[position].scratch_bytes


def _lifetimes(
    facts: Facts, steps: Sequence[Step], results: Iterable[str], outside: Collection[str]
) -> Lifetimes:
    values, buffers = facts.plan.values, facts.plan.buffers
    spans: Lifetimes = {}
    end = max(len(steps) - 1, 0)
    written = {name for step in steps for name in step.writes}
    uses = [(name, at) for at, step in enumerate(steps) for name in (*step.reads, *step.writes)]
    for name, at in uses + [(name, end) for name in results]:
        value = values.get(name)
        if value is None or value.place is None:
            continue
        buffer = value.place.buffer
        if buffers[buffer].persistent or buffer in outside:
            continue
        first, last = (0, end) if value.kind == "state" else (at if name in written else 0, at)
        known = spans.get(buffer, (first, last))
        spans[buffer] = (min(known[0], first), max(known[1], last))
    return spans


def _live_bytes(
    facts: Facts,
    steps: Sequence[Step],
    spans: Lifetimes,
    outside: Collection[str],
    inner_peaks: dict[str, int],
) -> list[int]:
    changes = [0] * (len(steps) + 2)
    for buffer, (first, last) in spans.items():
        changes[first] += facts.plan.buffers[buffer].size
        changes[last + 1] -= facts.plan.buffers[buffer].size
    counted = {*outside, *spans} if outside else spans
    profile = []
    for step, live in zip(steps, accumulate(changes), strict=False):
        graphs = step.callees if step.kind in CONTROL_FLOW else ()
        for name in set(graphs) - inner_peaks.keys():
            inner = flatten(facts.graphs[name].steps)
            own = _lifetimes(facts, inner, facts.graphs[name].outputs, counted)
            inner_peaks[name] = max(_live_bytes(facts, inner, own, counted, inner_peaks), default=0)
        profile.append(
            live + step.scratch_bytes + max(map(inner_peaks.__getitem__, graphs), default=0)
        )
    return profile
