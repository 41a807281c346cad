"""Correct compilers with other policies pass every core check, here on a sample of the suite."""

from itertools import groupby

import numpy as np
import pytest
from other_policy import Contrary, Eager

import graphcert_ref
from graphcert.analysis.facts import Facts
from graphcert.backends.engines import InProcessEngine
from graphcert.cases.registry import entries
from graphcert.judge.explain import explain
from graphcert.judge.runner import Judge
from graphcert.rules import all_rules

STRUCTURAL = ["founding", "inplace", "outlining", "recompute", "scheduling", "training"]


def sample(areas):
    """The middle case of each family, less the slow ones."""
    for family, members in groupby(entries(areas), lambda entry: entry.id.rpartition("/")[0]):
        if "measured" not in family and "budget-" not in family:
            members = list(members)
            yield members[len(members) // 2].build()


@pytest.mark.parametrize(
    ("backend", "areas"), [(Eager, [*STRUCTURAL, "numerics", "gradients"]), (Contrary, STRUCTURAL)]
)
def test_no_core_check_fails(backend, areas):
    judge = Judge(InProcessEngine(backend()))
    results = [judge.judge(case) for case in sample(areas)]
    assert [explain(result) for result in results if result.faults] == []
    held = {v.rule for result in results for v in result.verdicts if v.outcome == "pass"}
    core = {rule.id for rule in all_rules().values() if not rule.exact}
    assert len(held & core) > len(core) / 2


def test_the_other_policy_really_is_another():
    (entry,) = entries(["scheduling/regular/fan-by_level-hidden"])
    case = entry.build()
    ours = Eager().compile(case.model, case.request)
    theirs = graphcert_ref.compile(case.model, case.request)
    results = [program.run(case.runs[0].feeds) for program in (ours, theirs)]
    assert any(not np.array_equal(results[0][name], results[1][name]) for name in case.anchors)

    facts = Facts(ours.plan())
    assert not any(map(facts.is_in_place, facts.steps))
    assert any(step.kind == "fused" and not step.body for step in facts.steps)
    orders = [
        [step.origins for step in Facts(program.plan()).steps if "matmul" in step.op.lower()]
        for program in (ours, theirs)
    ]
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])
