"""Replaces a memory budget that the backend refuses, so that the graph is still judged."""

import re
from dataclasses import replace

from graphcert.cases.case import Case
from graphcert.interface import Description
from graphcert.judge.runner import RUNS_CHECK
from graphcert.judge.verdict import CaseResult
from graphcert_tools.universal_checks import value_checks, with_universal_checks


def with_another_budget(case: Case, result: CaseResult, backend: Description) -> Case | None:
    """The budget that the refusal names, which is the tightest there is, or else none at all."""
    budget = case.request.memory_budget
    never_ran = all(v.outcome == "unsupported" or v.check == RUNS_CHECK for v in result.verdicts)
    refusal = result.verdicts[-1]
    if budget is None or not never_ran:
        return None
    if refusal.outcome.is_fault and not refusal.message.startswith("refused"):
        return None
    named = max(map(int, re.findall(r"\d+", refusal.message.replace(",", ""))), default=0)
    request = case.request.replace(memory_budget=named if named > budget else None)
    return with_universal_checks(
        replace(case, request=request, checks=value_checks(case, backend)), backend
    )
