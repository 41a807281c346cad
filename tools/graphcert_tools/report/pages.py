"""One HTML page, and a Markdown summary, of any number of runs."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from graphcert.interface import Plan
from graphcert.judge.observation import BackendError
from graphcert.report import tally
from graphcert.report.causes import causes_of, leading_fault
from graphcert.report.records import Report
from graphcert.report.terminal import outcome_counts
from graphcert.rules import all_rules
from graphcert_tools.report.changes import comparisons
from graphcert_tools.report.graph_picture import BOX_HEIGHT, graph_picture
from graphcert_tools.report.plan_page import plan_picture
from graphcert_tools.report.rendering import render


class _RunView:
    """All that the templates show of one run."""

    def __init__(self, report: Report, label: str) -> None:
        cases = list(report.cases.values())
        self.report, self.label = report, label
        self.rows = tally.by_area(cases)
        self.counts = outcome_counts(Counter(case.result.outcome for case in cases))
        self.causes = causes_of(cases)
        self.scores = tally.scores(cases)
        self.basis = tally.structure_by_basis(cases)
        self.reasons = tally.unsupported_reasons(cases)
        self.loosened = tally.loosened(cases)
        self.pictured = [c for c in cases if c.detail and c.detail.plan and not c.result.faults]


class Pages:
    def __init__(self, reports: Sequence[Report]) -> None:
        self._reports = reports

    def html(self) -> str:
        return render("report.html", **self._values)

    def markdown(self) -> str:
        return render("summary.md", **self._values)

    @cached_property
    def _values(self) -> dict[str, Any]:
        labels = Counter(report.label for report in self._reports)
        runs = [
            _RunView(report, report.label + (f" (run {at})" if labels[report.label] > 1 else ""))
            for at, report in enumerate(self._reports, 1)
        ]
        return {
            "runs": runs,
            "areas": tally.in_table_order(area for run in runs for area in run.rows),
            "comparisons": comparisons(self._reports),
            "rules": all_rules(),
            "box_height": BOX_HEIGHT,
            "leading_fault": leading_fault,
            "graph_picture": graph_picture,
            "plan_picture": _picture_if_well_formed,
        }


def _picture_if_well_formed(plan: Plan) -> dict[str, Any] | None:
    try:
        return plan_picture(plan)
    except BackendError:  # the case's own verdict says what is wrong with it
        return None
