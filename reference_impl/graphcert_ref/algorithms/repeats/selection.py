"""Keep the matches that pay for a call, trim them, and list every site."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

from graphcert_ref.algorithms.repeats.matching import Match, find_matches
from graphcert_ref.algorithms.repeats.steps import Step, Wiring

_MOST_PIECES_TRIED_WHOLE = 24
_STARTS_TRIED = 4


class Site(NamedTuple):
    """One instance of a match. A site is listed before the sites nested in it."""

    start: int
    length: int
    match: int
    parent: int | None
    """The index of the site that holds it."""


@dataclass(eq=False)
class _Body:
    """A match, with the matches inside it by offset. Only `start` to `stop` is outlined."""

    origin: int
    start: int
    stop: int
    inner: list[tuple[int, "_Body"]] = field(default_factory=list)
    kept: bool = False
    covered: float = 0.0
    """The worth of its steps that kept matches cover, itself included."""


def repeated_runs(
    steps: Sequence[Step],
    threshold: float,
    *,
    boundaries: Iterable[int] = (),
    results: Collection[int] = (),
    tensor_bytes: Sequence[int] | None = None,
) -> list[Site]:
    """The sites of every match that is worth more than `threshold` beyond the matches inside it.

    `results` are tensors that are read after the last step. With `tensor_bytes`, each match is
    trimmed to the part that does the most work for the bytes that cross its edges.
    """
    counts = Counter(step.symbol for step in steps)
    repeated = [step.value for step in steps if counts[step.symbol] > 1]
    if not repeated or sum(repeated) / 2 <= threshold - 1e-6:
        return []
    wiring = Wiring(steps, results)
    matches = find_matches(wiring, boundaries, threshold)
    whole, bodies = _nest(matches, len(steps))
    for body in reversed(bodies):
        worth = wiring.worth(body.origin, body.stop)
        nested = sum(inner.covered for _, inner in body.inner)
        body.kept = round(worth - nested, 4) > threshold
        body.covered = worth if body.kept else nested
    for body in reversed(bodies):
        calls = [(at + i.start, at + i.stop) for at, i in _kept_inside(body)]
        if body.kept and tensor_bytes is not None:
            _trim(body, calls, wiring, tensor_bytes)
            body.kept = wiring.worth(body.origin + body.start, body.stop - body.start) > threshold
        body.kept &= (body.start, body.stop) not in calls
    return _sites(whole)


def _nest(matches: list[Match], count: int) -> tuple[_Body, list[_Body]]:
    """Later matches lie in the first instances of earlier ones, or outside all."""
    whole = _Body(0, 0, count)
    bodies = [_Body(match.starts[0], 0, match.length) for match in matches]
    instances = [(start, k) for k, match in enumerate(matches) for start in match.starts]
    around = [whole]
    for start, k in sorted(instances):
        while start >= around[-1].origin + around[-1].stop:
            around.pop()
        around[-1].inner.append((start - around[-1].origin, bodies[k]))
        if start == bodies[k].origin:
            around.append(bodies[k])
    return whole, bodies


def _kept_inside(body: _Body) -> list[tuple[int, _Body]]:
    """Every kept match in it, at any depth, with its offset."""
    found, pending = [], list(body.inner)
    while pending:
        at, inner = pending.pop()
        if inner.kept:
            found.append((at, inner))
        pending += [(at + offset, deeper) for offset, deeper in inner.inner]
    return found


def _trim(
    body: _Body, calls: list[tuple[int, int]], wiring: Wiring, tensor_bytes: Sequence[int]
) -> None:
    inside_calls = {at for start, stop in calls for at in range(start + 1, stop)}
    starts = [at for at in range(body.stop) if at not in inside_calls]
    if len(starts) > _MOST_PIECES_TRIED_WHOLE:
        starts = starts[:_STARTS_TRIED]
    scored = []
    for start in starts:
        score = 0.0
        seen: set[int] = set()
        leaving: set[int] = set()
        for at in range(start, body.stop):
            step = wiring.steps[body.origin + at]
            score += step.value * sqrt(sum(tensor_bytes[tensor] for tensor in step.reads))
            leaving.update(step.writes)
            for tensor in (*step.reads, *step.writes):
                if tensor not in seen:
                    seen.add(tensor)
                    score -= sqrt(tensor_bytes[tensor])
                if tensor in leaving and wiring.last_use[tensor] == body.origin + at:
                    leaving.remove(tensor)
                    score += sqrt(tensor_bytes[tensor])
            if at + 1 not in inside_calls:
                scored.append((round(score, 6), at + 1 - start, -start))
    _, length, earliness = max(scored)
    body.start, body.stop = -earliness, length - earliness


def _sites(whole: _Body) -> list[Site]:
    numbers: dict[_Body, int] = {}
    sites: list[Site] = []
    around: list[int] = []
    spans = [(at + b.start, at + b.stop, b) for at, b in _kept_inside(whole)]
    for start, stop, body in sorted(spans, key=lambda span: (span[0], -span[1])):
        while around and start >= sites[around[-1]].start + sites[around[-1]].length:
            around.pop()
        match = numbers.setdefault(body, len(numbers))
        sites.append(Site(start, stop - start, match, around[-1] if around else None))
        around.append(len(sites) - 1)
    return sites
