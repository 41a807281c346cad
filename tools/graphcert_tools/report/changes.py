"""What changed from one run to another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from graphcert.judge.verdict import CaseResult, Outcome
from graphcert.report.records import Report
from graphcert.report.tally import PARTS

# Between runs of one backend, and between two backends.
_HEADINGS = {
    "Newly failing": "Failing only on the second",
    "No longer supported": "Supported only by the first",
    "Failing in another way": "Failing in another way",
    "Fixed": "Failing only on the first",
    "Newly supported": "Supported only by the second",
    "Only in the second run": "Only in the second run",
    "Only in the first run": "Only in the first run",
}


@dataclass(frozen=True)
class Comparison:
    before: int
    after: int
    """Positions in the list of runs."""
    changes: Mapping[str, Sequence[str]]
    """Under each heading, a line for each case."""


def comparisons(reports: Sequence[Report]) -> list[Comparison]:
    """Two runs are compared with each other; of more, each with the next of the same backend."""
    alike: defaultdict[str, list[int]] = defaultdict(list)
    for at, report in enumerate(reports):
        alike[_name(report) if len(reports) > 2 else ""].append(at)
    pairs = [pair for positions in alike.values() for pair in pairwise(positions)]
    return [Comparison(old, new, _changes(reports[old], reports[new])) for old, new in pairs]


def _name(report: Report) -> str:
    return report.description.name if report.description else report.started.backend


def _changes(before: Report, after: Report) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {heading: [] for heading in _HEADINGS}
    for case_id in sorted(before.cases.keys() | after.cases.keys()):
        old, new = before.cases.get(case_id), after.cases.get(case_id)
        if old is None or new is None:
            found["Only in the first run" if old else "Only in the second run"].append(case_id)
        elif change := _change(old.result, new.result):
            found[change[0]].append(f"{case_id} ({change[1]})")
    same = _name(before) == _name(after)
    return {key if same else _HEADINGS[key]: lines for key, lines in found.items() if lines}


def _change(before: CaseResult, after: CaseResult) -> tuple[str, str] | None:
    """The case's outcome if that changed, or else that of its values or its structure."""
    pairs = [("", before.outcome, after.outcome)]
    for part in PARTS:
        old, new = before.outcome_of(part), after.outcome_of(part)
        pairs.append((f"{part}: ", old or Outcome.UNSUPPORTED, new or Outcome.UNSUPPORTED))
    for prefix, old, new in pairs:
        if old is not new:
            return _heading(old, new), f"{prefix}{old} → {new}"
    return None


def _heading(old: Outcome, new: Outcome) -> str:
    if new.is_fault:
        return "Failing in another way" if old.is_fault else "Newly failing"
    if new is Outcome.UNSUPPORTED:
        return "No longer supported"
    return "Fixed" if old.is_fault else "Newly supported"
