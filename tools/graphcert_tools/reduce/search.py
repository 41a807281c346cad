"""The search for the smallest case that still fails in the same way.

A smaller case counts only if it is valid, the oracle vouches for it, the same check fails with the
same symptom, and whatever cured the larger case cures it too. The last condition keeps the search
from sliding to another fault that happens to give "wrong values" as well.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from graphcert.cases.case import Case
from graphcert.checks.values import RightValues
from graphcert.interface import BadInput, GraphcertError
from graphcert.interface.models import check_model
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import CaseResult
from graphcert.models import live_nodes
from graphcert.oracle.cache import digest
from graphcert_tools.reduce import data_edits, graph_edits, request_edits
from graphcert_tools.reduce.failure import (
    Failure,
    Remedy,
    cures,
    fewest,
    find_cure,
    with_answers,
)
from graphcert_tools.reduce.graph_edits import Attempts
from graphcert_tools.reduce.surgery import Cutter, loops_agree
from graphcert_tools.universal_checks import universal_checks

_CONTEXT_NODES = 64
_OUT_OF_TIME = "The time ran out, so it may shrink further."
_Edit = Callable[[Case], Attempts]
_BEFORE_CUTTING: Sequence[_Edit] = (request_edits.fewer_runs, request_edits.less_training)
_EDITS: Sequence[_Edit] = (
    *_BEFORE_CUTTING,
    request_edits.plainer_options,
    graph_edits.drop_results,
    graph_edits.move_the_loss,
    graph_edits.unwrap,
    graph_edits.bypass_nodes,
    graph_edits.drop_last_identities,
    data_edits.fix_sizes,
    data_edits.shrink_sizes,
    data_edits.shrink_axes,
    graph_edits.simplify_nodes,
)
_POLISH: Sequence[_Edit] = (
    data_edits.round_numbers,
    graph_edits.state_result_sizes,
    graph_edits.shorten_names,
)


@dataclass(frozen=True)
class Reduction:
    case: Case
    result: CaseResult
    failure: Failure
    cure: Sequence[Remedy]
    nodes_before: int
    first_wrong: int | None = None
    """The position in the original graph of the first node with which the failure appears."""
    note: str = ""
    """Why the case may not be as small as it could be."""


def reduce(judge: Judge, case: Case, result: CaseResult, seconds: float) -> Reduction:
    """Shrink a case around the first fault in its `result`."""
    return _Search(judge, case, result, time.monotonic() + seconds).run()


class _Search:
    def __init__(self, judge: Judge, case: Case, result: CaseResult, deadline: float) -> None:
        self._judge, self._deadline = judge, deadline
        self._case, self._result = case, result
        self._failure = Failure.all_in(result)[0]
        self._backend = judge.engine.description
        own = [check for check in case.checks if isinstance(check, RightValues)]
        self._value_checks = own or [RightValues("VAL-1")]
        self._cure: Sequence[Remedy] = ()
        self._tried: set[bytes] = set()

    def run(self) -> Reduction:
        original, first_wrong = self._case, None
        nodes = len(original.model.graph.node)
        note = self._prepare()
        if note or nodes <= _CONTEXT_NODES:  # for a large model it is far cheaper after the cut
            self._find_cure()
        if not note:
            for edit in _BEFORE_CUTTING:
                self._apply(edit)
            first_wrong = self._locate()
            self._shrink()
            self._accept(graph_edits.without_notes(self._case))  # even if the time has run out
            note = "" if self._has_time() else _OUT_OF_TIME
        case = original if self._case is original else self._case.without_answers()
        return Reduction(case, self._result, self._failure, self._cure, nodes, first_wrong, note)

    def _prepare(self) -> str:
        """Say why the case cannot be reduced, if it cannot."""
        case = self._case
        failing = [c for c in case.checks if self._failure.is_of(c) and c not in self._value_checks]
        if not all(check in universal_checks(case, self._backend) for check in failing):
            return "The check states a figure for this very graph, so the graph is left whole."
        if not self._has_time():
            return _OUT_OF_TIME
        if not case.runs or not self._accept(case):
            return "It is left whole: the failure is not steady, or the oracle cannot judge a copy."
        return ""

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _find_cure(self) -> None:
        if len(self._cure) != 1:
            found = find_cure(self._judge, self._case, self._failure, self._deadline)
            self._cure = found or self._cure

    def _accept(self, case: Case) -> bool:
        if not case.anchors or case.request.trainable in ([], ()):
            return False
        structural = filter(self._failure.is_of, universal_checks(case, self._backend))
        case = replace(case.without_answers(), checks=(*self._value_checks, *structural))
        key = digest(case.model.SerializeToString(), case.request, case.runs)
        if key in self._tried:
            return False
        self._tried.add(key)
        try:
            check_model(case.model)
        except BadInput:
            return False
        if not loops_agree(case.model) or (answered := with_answers(case, self._judge)) is None:
            return False
        result = self._judge.judge(answered)
        if not self._failure.is_in(result):
            return False
        if self._cure and not cures(self._judge, answered, self._failure, self._cure):
            return False
        self._case, self._result = answered, result
        return True

    def _attempt(self, make: Callable[[], Case | None]) -> bool:
        try:
            candidate = make() if self._has_time() else None
        except (GraphcertError, ValueError, IndexError):  # the edit does not suit this case
            return False
        return candidate is not None and self._accept(candidate)

    def _apply(self, edit: _Edit) -> None:
        """After a success, go on from the same position among the new case's attempts."""
        position = 0
        while True:
            for make in islice(edit(self._case), position, None):
                if self._attempt(make):
                    break
                position += 1
            else:
                return

    def _locate(self) -> int | None:
        """Bisect for the shortest start of the graph that fails, and keep only its last stretch.

        Nodes well before the part in doubt are known to be right, so at first they are cut away.
        That keeps the cost of all the steps together near that of one run of the whole model.
        """
        cutter, count = Cutter(self._case), len(self._case.model.graph.node)
        if self._case.request.loss is not None or not count:
            return None
        for context in (_CONTEXT_NODES, count):
            good, bad = 0, count
            while bad - good > 1:
                middle = (good + bad) // 2
                if self._attempt(partial(cutter.keeping, range(max(0, good - context), middle))):
                    bad = middle
                else:
                    good = middle
            last = range(max(0, good - context), count)
            if bad < count or not last.start or self._attempt(partial(cutter.keeping, last)):
                return bad - 1 if self._has_time() else None
        return None

    def _cut(self) -> None:
        case, cutter = self._case, Cutter(self._case)
        everything = range(len(case.model.graph.node))
        live = live_nodes(case.model.graph, [*case.anchors, case.request.loss or ""])

        def enough(kept: Sequence[int]) -> bool:
            return self._attempt(partial(cutter.keeping, kept))

        fewest(live if len(live) < len(everything) and enough(live) else everything, enough)

    def _shrink(self) -> None:
        before = None
        while before is not self._case:
            before = self._case
            self._find_cure()
            self._cut()
            for edit in _EDITS:
                self._apply(edit)
        for edit in _POLISH:
            any(map(self._attempt, edit(self._case)))
