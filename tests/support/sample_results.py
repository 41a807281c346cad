"""Results made by hand, for tests of what is done with them."""

from graphcert.judge.verdict import CaseResult, Outcome, Verdict
from graphcert.report.records import Judged


def judged(case_id, outcome="pass", traits=(), message="", check="RightValues", **fields):
    verdict = Verdict(check, "VAL-1", "values", Outcome(outcome), message, message)
    return Judged(CaseResult(case_id, [verdict]), traits, **fields)
