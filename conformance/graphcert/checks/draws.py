"""Checks that random draws are independent."""

from itertools import combinations

import numpy as np

from graphcert.checks.base import Evidence, Held, Violation
from graphcert.checks.values import ValueCheck, tensor_of


class DrawsDiffer(ValueCheck, frozen=True):
    """No two of these anchors are equal, in any micro-batch. Each must hold 64 random bits or more.

    With `across_runs`, neither are two from different runs.
    """

    anchors: tuple[str, ...]
    across_runs: bool = False

    def judge(self, evidence: Evidence) -> Held:
        runs = evidence.seen.runs if self.across_runs else evidence.seen.runs[:1]
        draws, leading = {}, evidence.case.request.leading_shape
        for number, run in enumerate(runs, 1):
            for name in self.anchors:
                drawn = tensor_of(run, name, leading)
                for index in np.ndindex(leading):
                    where = f"run {number}" + (f", micro-batch {index}" if index else "")
                    draws[f"{name!r} in {where}"] = drawn[index]
        for first, second in combinations(draws, 2):
            if np.array_equal(draws[first], draws[second], equal_nan=True):
                raise Violation(f"{first} and {second} differ", "they are equal", "draw repeated")
        return Held(f"{len(draws)} draws")
