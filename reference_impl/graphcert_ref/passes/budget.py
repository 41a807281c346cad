"""Meet a memory budget with the cheapest reruns."""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from graphcert.interface import BadInput
from graphcert.interface.request import RecomputeMode
from graphcert_ref.algorithms.recomputation import Choice
from graphcert_ref.ir import Module, Names
from graphcert_ref.passes.base import Decisions, Pass
from graphcert_ref.passes.recompute.cloning import Marks, clone_for_backward
from graphcert_ref.passes.recompute.costs import CostModel
from graphcert_ref.passes.recompute.marking import marks_for

_LAST_RESORTS = 6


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
        peak = self._peak(module, marks)
        if peak > budget:
            if self.mode == "none" or module.loss is None:
                raise _impossible(budget, peak)
            marks = self._search(module, marks, budget, peak)
        clone_for_backward(module, marks, log)

    def _search(self, module: Module, given: Marks, budget: int, peak: int) -> Marks:
        model = CostModel(module)
        planner = model.planner(given)

        def marks_of(choice: Choice) -> Marks:
            reason = f"it helps to meet the budget of {budget} bytes"
            return {**dict.fromkeys(model.dropped(choice), reason), **given}

        @cache
        def peak_of(choice: Choice) -> int:
            return self._peak(module, marks_of(choice))

        frontier = planner.frontier()
        # The same ones for any budget, so that the least that is reported can be asked for.
        for end in range(len(frontier))[::-1][:_LAST_RESORTS]:
            if peak_of(frontier[end]) <= budget:
                break
        else:
            raise _impossible(budget, min(peak, *map(peak_of, frontier[-_LAST_RESORTS:])))
        fitting = frontier[bisect_left(frontier, True, hi=end, key=lambda c: peak_of(c) <= budget)]
        slack = budget - peak_of(fitting)
        for target in (fitting.peak + slack, fitting.peak):
            if peak_of(cheaper := planner.cheapen(fitting, target)) <= budget:
                return marks_of(cheaper)
        return marks_of(fitting)

    def _peak(self, module: Module, marks: Marks) -> int:
        original = copy.copy(module.main)
        original.names = Names()
        trial = replace(module, main=original.copy())
        twins = zip(original.nodes, trial.main.nodes, strict=True)
        log = Decisions()
        clone_for_backward(trial, {twin: "" for node, twin in twins if node in marks}, log)
        for later in self.rest:
            later.run(trial, log)
        assert trial.main.peak_bytes is not None, "the last pass must be `allocate`"
        return trial.main.peak_bytes


def _impossible(budget: int, least: int) -> BadInput:
    return BadInput(
        f"memory_budget={budget} cannot be met: the least that can be reached is {least} bytes"
    )
