"""Meet a memory budget with the cheapest reruns and tiles."""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from math import inf

from graphcert.interface import BadInput
from graphcert.interface.request import RecomputeMode
from graphcert_ref.algorithms.recomputation import Choice
from graphcert_ref.ir import Graph, Module, Names, Node
from graphcert_ref.ops.definition import Trait
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.recompute.cloning import Marks, clone_for_backward
from graphcert_ref.passes.recompute.costs import CostModel
from graphcert_ref.passes.recompute.marking import marks_for
from graphcert_ref.passes.tile import Tile, can_tile, options_of
from graphcert_ref.passes.tile.segments import Options

_LAST_RESORTS = 4
_TRIED_WITH_TILES = 8
_CORRECTIONS = 3
"""How often a tiling is aimed lower, by as much as its real peak was over the budget."""
_WORTH_A_TRIAL = 0.75
"""Once something fits, another choice must promise no more than this share of its cost."""
_MOST_RERUNS = 2
"""A node runs a third time only if running twice cannot meet the budget."""


@dataclass(frozen=True)
class FitBudget(Pass):
    """Stands in for `Recompute`, and adds to what `mode` drops.

    The planner's peaks are only estimates. So each choice is judged by running `rest`, the passes
    up to allocation, on a copy: order, in-place and placement then count exactly as they will.
    """

    name = "recompute"
    rest: Sequence[Pass]
    mode: RecomputeMode = "manual"

    def run(self, module: Module, log: Decisions) -> None:
        budget = module.request.memory_budget
        assert budget is not None
        marks = marks_for(module, self.mode)
        least = self._peak(module, marks)
        if least > budget:
            least = self._unshare(module, marks, least, log)
        rounds = 0 if self.mode == "none" or module.loss is None else _MOST_RERUNS
        tiles = any(isinstance(later, Tile) for later in self.rest) and can_tile(module)
        if tiles and least > budget and (fitting := self._tiled(module, marks, budget, rounds > 0)):
            marks, module.tile_aim = fitting
            least = budget
        while rounds and least > budget:
            marks, peak = self._search(module, marks, budget)
            if peak >= least:
                break
            _link_as_a_copy(module.main)
            clone_for_backward(module, marks, log)
            marks, least, rounds = {}, peak, rounds - 1
        if tiles and least > budget:
            module.tile_aim = self._options(module, marks).lowest_peak()
            least = min(least, self._peak(module, marks, module.tile_aim))
        if least > budget:
            raise BadInput(
                f"memory_budget={budget} cannot be met: "
                f"the least that can be reached is {least} bytes"
            )
        _link_as_a_copy(module.main)
        clone_for_backward(module, marks, log)

    def _unshare(self, module: Module, marks: Marks, peak: int, log: Decisions) -> int:
        """A part that shares a larger buffer holds all of it. Copy instead, if the peak falls."""
        hints = {node: node.hint for node in module.main.nodes if _shares_with_a_part(node)}
        for node, hint in hints.items():
            node.hint = hint.replace(inplace_priority=0, inplace_operand=None)
        if hints and (lower := self._peak(module, marks)) < peak:
            for node in hints:
                log.record(node, "its in-place priority is zero, to meet the budget")
            return lower
        for node, hint in hints.items():
            node.hint = hint
        return peak

    def _search(self, module: Module, given: Marks, budget: int) -> tuple[Marks, int]:
        """The cheapest marks that fit, or else those with the lowest peak; and their peak.

        The second does not depend on the budget, so the least that is reported can be asked for.
        """
        model = CostModel(module)
        planner = model.planner(given)

        marks_of = partial(_marks, model, given=given, budget=budget)

        @cache
        def peak_of(choice: Choice) -> int:
            return self._peak(module, marks_of(choice))

        def fits(choice: Choice) -> bool:
            return peak_of(choice) <= budget

        frontier = planner.frontier()
        last_resorts = frontier[-_LAST_RESORTS:]
        best = next(filter(fits, reversed(last_resorts)), None) or min(last_resorts, key=peak_of)
        if fits(best):
            best = frontier[bisect_left(frontier, True, hi=frontier.index(best), key=fits)]
        limit = max(budget, peak_of(best))
        for target in dict.fromkeys((best.peak + limit - peak_of(best), best.peak)):
            if peak_of(cheaper := planner.cheapen(best, target)) <= limit:
                return marks_of(cheaper), peak_of(cheaper)
        return marks_of(best), peak_of(best)

    def _tiled(
        self, module: Module, given: Marks, budget: int, may_rerun: bool
    ) -> tuple[Marks, float] | None:
        """Marks and tiles that fit, if they cost less than reruns alone are expected to."""
        tried: list[tuple[float, Marks]] = [(0.0, given)]
        limit = inf
        if may_rerun:
            model = CostModel(module)
            frontier = model.planner(given).frontier()
            limit = (
                min((c.cost for c in frontier if c.peak <= budget), default=inf) - frontier[0].cost
            )
            tried += [
                (choice.cost - frontier[0].cost, _marks(model, choice, given, budget))
                for choice in _spread(frontier)
            ]
        found: tuple[Marks, float] | None = None
        aim: float = budget
        for cost, marks in tried:
            if cost >= limit:
                break
            options = self._options(module, marks)
            for _ in range(_CORRECTIONS):
                tiling = options.cheapest(aim)
                if tiling is None or cost + tiling.cost >= limit:
                    break
                peak = self._peak(module, marks, tiling.peak)
                if peak <= budget:
                    found, limit = (marks, tiling.peak), (cost + tiling.cost) * _WORTH_A_TRIAL
                    break
                aim = tiling.peak - (peak - budget)
        return found

    def _options(self, module: Module, marks: Marks) -> Options:
        earlier = takewhile(lambda later: not isinstance(later, Tile), self.rest)
        return options_of(_trial(module, marks, earlier))

    def _peak(self, module: Module, marks: Marks, tile_aim: float | None = None) -> int:
        peak = _trial(replace(module, tile_aim=tile_aim), marks, self.rest).main.peak_bytes
        assert peak is not None, "the last pass must be `allocate`"
        return peak


def _link_as_a_copy(graph: Graph) -> None:
    """A copy lists readers in the order of the nodes. Passes break ties by that order, so the
    graph must do the same to come out as its trial did."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    for value in graph.values():
        value.readers = dict(sorted(value.readers.items(), key=lambda pair: position[pair[0]]))
    for node in graph.nodes:
        node.before = dict(sorted(node.before.items(), key=lambda pair: position[pair[0]]))


def _trial(module: Module, marks: Marks, passes: Iterable[Pass]) -> Module:
    original = copy.copy(module.main)
    original.names = Names()
    trial = replace(module, main=original.copy())
    twins = zip(original.nodes, trial.main.nodes, strict=True)
    log = Decisions()
    clone_for_backward(trial, {twin: "" for node, twin in twins if node in marks}, log)
    for later in passes:
        later.run(trial, log)
    return trial


def _marks(model: CostModel, choice: Choice, given: Marks, budget: int) -> Marks:
    reason = f"it helps to meet the budget of {budget} bytes"
    return {**dict.fromkeys(model.dropped(choice), reason), **given}


def _spread(frontier: list[Choice]) -> list[Choice]:
    """A few choices, evenly spaced in their peaks, down to the lowest."""
    highest, lowest = frontier[0].peak, frontier[-1].peak
    aims = [lowest + (highest - lowest) * n / _TRIED_WITH_TILES for n in range(_TRIED_WITH_TILES)]
    return list({next(c for c in frontier if c.peak <= aim): None for aim in reversed(aims)})


def _shares_with_a_part(node: Node) -> bool:
    if node.hint.inplace_priority is not None or not node.inputs:
        return False
    if Trait.VIEW in node.op.traits:
        return node.output.size < node.inputs[0].size and node.inputs[0].data is None
    return bool(node.op.slots(node))
