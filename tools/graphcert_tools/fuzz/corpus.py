"""Deals out the suite's cases, so that none comes twice before all have come once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from random import Random

from graphcert.cases.case import Case
from graphcert.cases.registry import Entry, entries
from graphcert.checks.values import Refused
from graphcert.interface import Capability, Description, Unsupported
from graphcert.judge.fitting import fit

_AREAS = ("rewrites", "inplace", "outlining", "numerics", "state", "scheduling")
_TRAINING_AREAS = ("gradients", "recompute", "training")
_MAX_NODES, _MAX_BYTES = 40, 50_000


@lru_cache(maxsize=2)
def _deck(seed: int, trains: bool) -> Sequence[Entry]:
    """A family's share of the early turns grows with the root of its size."""
    families, rng, turns = defaultdict(list), Random(seed), {}
    for entry in entries(_AREAS + _TRAINING_AREAS * trains):
        families[entry.id.rpartition("/")[0]].append(entry)
    for family in families.values():
        for place, entry in enumerate(rng.sample(family, len(family))):
            turns[entry] = (place + rng.random()) / len(family) ** 0.5
    return sorted(turns, key=turns.__getitem__)


def deal(seed: int, turn: int, backend: Description) -> Case | None:
    """None if this turn's case is large, is not meant to run, or is beyond the backend."""
    deck = _deck(seed, Capability.TRAINING in backend.capabilities)
    case = deck[turn % len(deck)].build()
    fed = sum(getattr(feed, "nbytes", 0) for run in case.runs for feed in run.feeds.values())
    if len(case.model.graph.node) > _MAX_NODES or case.model.ByteSize() + fed > _MAX_BYTES:
        return None
    if not case.runs or case.settled or any(isinstance(check, Refused) for check in case.checks):
        return None
    try:
        fit(case, backend)
    except Unsupported:
        return None
    return case
