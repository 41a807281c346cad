"""The few choices that Hypothesis makes for each graph. A seeded generator makes the many others.

Each recipe allows only a handful of moves. That puts the same few ops next to each other in every
order, which is what passes react to; with every op allowed, a given pair would be rare.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, cycle

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from graphcert.interface import BadInput, Capability, Description
from graphcert.interface.files import cache_dir
from graphcert_tools.fuzz.moves import MOVES

OPSETS = (18, 18, 18, 17, 13, 14, 15, 16, 19, 20, 21, 22, 23, 12, 11)
DTYPES = ("float32",) * 7 + ("float16", "float64", "int32", "int64")
DEFAULT_NODES, MAX_NODES = 10, 2000
_DRAWN_AT_ONCE = 200


@dataclass(frozen=True)
class Recipe:
    opset: int
    dtype: str
    nodes: int
    moves: Sequence[str]
    training: bool
    seed: int = 0
    index: int = 0

    @property
    def turn(self) -> int | None:
        """Every second graph starts from the next case of the suite."""
        return self.index // 2 if self.index % 2 else None


def _recipes_for(backend: Description, nodes: int) -> st.SearchStrategy[Recipe]:
    """Recipes that the backend should be able to run, of `nodes` nodes on average."""
    first, last = backend.opsets or (min(OPSETS), max(OPSETS))
    opsets = [opset for opset in OPSETS if first <= opset <= last]
    dtypes = [dtype for dtype in DTYPES if backend.dtypes is None or dtype in backend.dtypes]
    if not opsets or not dtypes:
        raise BadInput(
            f"the fuzzer writes opsets {min(OPSETS)} to {max(OPSETS)} in "
            f"{', '.join(sorted(set(DTYPES)))}, and {backend.name} takes none of those"
        )
    trains = Capability.TRAINING in backend.capabilities
    return st.builds(
        Recipe,
        opset=st.sampled_from(opsets),
        dtype=st.sampled_from(dtypes),
        nodes=st.sampled_from([max(1, nodes * tenths // 10) for tenths in (9, 5, 7, 10, 14)]),
        moves=st.tuples(*[st.sampled_from(sorted(MOVES))] * 6),
        training=st.sampled_from([False, False, trains]),
    )


def recipe_stream(
    backend: Description, seed: int, nodes: int = DEFAULT_NODES, start: int = 0
) -> Iterator[Recipe]:
    """Endless. A recipe depends only on its index, `seed`, `nodes` and the declarations."""
    set_hypothesis_home_dir(cache_dir("hypothesis"))  # else it writes to the working folder
    strategy = _recipes_for(backend, nodes)
    for batch in count(start // _DRAWN_AT_ONCE):
        drawn = cycle(_draw(strategy, f"{seed}/{batch}"))
        for index in range(batch * _DRAWN_AT_ONCE, (batch + 1) * _DRAWN_AT_ONCE):
            recipe = replace(next(drawn), seed=seed, index=index)
            if index >= start:
                yield recipe


def _draw(strategy: st.SearchStrategy[Recipe], seed: str) -> list[Recipe]:
    drawn: list[Recipe] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_DRAWN_AT_ONCE,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(recipe: Recipe) -> None:
        drawn.append(recipe)

    collect()
    return drawn[1:]  # the first is always the simplest
