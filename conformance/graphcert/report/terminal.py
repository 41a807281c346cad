"""The summary that closes a run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from textwrap import shorten

from graphcert.judge.verdict import Outcome
from graphcert.report import tally
from graphcert.report.causes import causes_of
from graphcert.report.records import Report

_LISTED = 10


def summary(report: Report) -> Iterator[str]:
    cases = list(report.cases.values())
    yield from _table(tally.by_area(cases))
    outcomes = Counter(case.result.outcome for case in cases)
    yield f"\n{len(cases)} cases: {outcome_counts(outcomes)}"
    if basis := tally.structure_by_basis(cases):
        yield (
            f"Structural verdicts: {basis['declared']} rest on what the backend declares, "
            f"{basis['measured']} on measurement"
        )
    yield from listing(
        "Peak memory over the least possible (1.00 is best)",
        [
            f"{s.area} ({s.basis}): mean {s.mean:.2f}, worst {s.worst:.2f}, in {s.count} checks"
            for s in tally.scores(cases)
        ],
    )
    yield from listing(
        "Reasons for unsupported",
        [f"{count:5}  {shorten(why, 110)}" for why, count in tally.unsupported_reasons(cases)],
    )
    yield from listing(
        "Failures by likely cause",
        [
            f"{len(cause.cases):5}  {shorten(cause.title, 110)}\n         as in {cause.cases[0].id}"
            for cause in causes_of(cases)
        ],
    )
    yield from listing(
        "Tolerances loosened by the expectations",
        [f"{n:5}  by {slack:g}x: {why}" for (slack, why), n in tally.loosened(cases).items()],
    )
    if report.missing:
        yield f"\nINCOMPLETE: {report.missing}"


def outcome_counts(outcomes: Mapping[Outcome, int]) -> str:
    order = [*list(Outcome)[1:], Outcome.UNSUPPORTED]
    return ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in order if outcomes.get(outcome))


def listing(heading: str, lines: Sequence[str], limit: int = _LISTED) -> Iterator[str]:
    if lines:
        yield f"\n{heading}:"
        yield from (f"  {line}" for line in lines[:limit])
        if len(lines) > limit:
            yield f"  ... and {len(lines) - limit} more"


def _table(rows: Mapping[str, tally.Row]) -> Iterator[str]:
    names = {area: f"{area} (apart)" if area == tally.APART else area for area in rows}
    width = max(map(len, ["area", *names.values()]))
    parts = "".join(f"   {f' {part} ':-^25}" for part in tally.PARTS)
    yield f"{'':{width + 7}}{parts}"
    yield f"{'area':{width}}  cases" + "     pass  fail  unsupported" * len(tally.PARTS)
    for area, row in rows.items():
        cells = [
            (count.passed, count.faults, count.unsupported) if count.total else "---"
            for count in row.parts.values()
        ]
        counts = "".join("{:>9}{:>6}{:>13}".format(*cell) for cell in cells)
        yield f"{names[area]:{width}}{row.outcomes.total():7}{counts}"
