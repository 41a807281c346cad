"""Rewrites expectations to match a run, and keeps all that the vendor wrote."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Array

from graphcert.cases.registry import matcher
from graphcert.expectations.file import EXPECTATIONS_VERSION, Expect, Expectations, parse
from graphcert.expectations.globs import Globber
from graphcert.judge.verdict import Outcome
from graphcert.report.causes import causes_of
from graphcert.report.records import Judged

NEW_FILE = f"""\
# Known departures from passing. `--update-expectations` refreshes them, and keeps your comments.
version = {EXPECTATIONS_VERSION}
list_unsupported = true
"""
_UNSUPPORTED_REASON = "The backend does not offer what these cases need."
# TOML ties a comment to the table above it, so deleting a table would take the next one's
# heading comment along. An emptied table is marked, and only its header is cut from the text.
_EMPTIED = "emptied_by_graphcert"
_EMPTIED_LINES = re.compile(
    rf"^[ \t]*\[\[[^\n]*\n((?:[ \t]*(?:#[^\n]*)?\n)*?)[ \t]*{_EMPTIED} = true\n\n?", re.M
)


def updated(text: str, cases: Mapping[str, Judged], all_ids: Collection[str]) -> str:
    """Cases that did not run keep what is expected of them. `all_ids` is every case there is."""
    expectations, document = parse(text), tomlkit.parse(text.rstrip("\n") + "\n")
    globber = Globber(all_ids)
    tables: list[Any] = list(document.get("expect", []))
    claimed: set[str] = set()
    globs = []
    for entry in reversed(expectations.expect):
        globs.append(_still_true(entry, cases, set(all_ids) - claimed, globber))
        claimed.update(filter(matcher(globs[-1]), all_ids))
    globs.reverse()

    added = []
    for (outcome, reason), ids in _new_groups(expectations, cases, claimed).items():
        last = expectations.expect[-1] if expectations.expect else None
        if last and (last.outcomes, last.reason) == ([outcome], reason):
            globs[-1] += globber.globs(ids)
        else:
            added.append(
                {"cases": _array(globber.globs(ids)), "outcome": outcome, "reason": reason}
            )
    for table, entry, kept in zip(tables, expectations.expect, globs, strict=True):
        _rewrite(table, entry.globs, kept)

    if isinstance(inline := document.get("expect"), Array):
        for at in reversed(range(len(inline))):
            if _EMPTIED in inline[at]:
                del inline[at]
        inline.extend(added)
        added = []
    text = _EMPTIED_LINES.sub(r"\1", tomlkit.dumps(document)).rstrip("\n") + "\n"
    return text + "".join("\n" + tomlkit.dumps({"expect": [table]}) for table in added)


def _still_true(
    entry: Expect, cases: Mapping[str, Judged], unclaimed: set[str], globber: Globber
) -> list[str]:
    """The entry's globs, with those that have become partly untrue narrowed to what is true."""
    kept: list[str] = []
    for glob in entry.globs:
        matched = {glob} if glob in unclaimed else set(filter(matcher([glob]), unclaimed))
        true = {i for i in matched if i not in cases or cases[i].result.outcome in entry.outcomes}
        if true:
            kept += [glob] if true == matched else globber.globs(true)
    return list(dict.fromkeys(kept))


def _new_groups(
    expectations: Expectations, cases: Mapping[str, Judged], claimed: set[str]
) -> dict[tuple[str, str], list[str]]:
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for case, reason in _departures(list(cases.values())):
        if case.id not in claimed and expectations.needs_listing(case.result.outcome):
            groups[str(case.result.outcome), reason].append(case.id)
    return groups


def _departures(cases: Sequence[Judged]) -> Iterator[tuple[Judged, str]]:
    for cause in causes_of(cases):
        yield from ((case, cause.title) for case in cause.cases)
    yield from ((c, _UNSUPPORTED_REASON) for c in cases if c.result.outcome is Outcome.UNSUPPORTED)


def _rewrite(table: Any, old: Sequence[str], new: Sequence[str]) -> None:
    if not new:
        for key in list(table):
            del table[key]
        table[_EMPTIED] = True
    elif isinstance(array := table["cases"], Array):
        for at in reversed(range(len(old))):
            if old[at] not in new:
                del array[at]
        array.extend(glob for glob in new if glob not in old)
    elif new != old:
        table["cases"] = _array(new)


def _array(globs: Sequence[str]) -> Array:
    array = tomlkit.array()
    array.extend(globs)
    return array.multiline(len(globs) > 1)
