"""Families of cases, listed by id without building a model."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import partial
from importlib import import_module, resources
from inspect import getdoc
from itertools import product
from typing import Any, TypeVar

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case

SUITE = "graphcert.suite"
SMOKE = resources.files(SUITE) / "smoke.txt"
_ID = re.compile(r"[\w.+-]+/[\w.+-]+/[\w.+-]+", re.ASCII)  # all that `pytest -k` accepts
_Family = TypeVar("_Family", bound=Callable[..., None])


@dataclass(frozen=True)
class Entry:
    id: str
    build: Callable[[], Case]


_entries: dict[str, Entry] = {}


def register(case_id: str, build: Callable[[], Case]) -> None:
    if not _ID.fullmatch(case_id):
        raise ValueError(f"{case_id!r} is not of the form area/family/variant")
    if case_id in _entries:
        raise ValueError(f"two cases have the id {case_id!r}")
    _entries[case_id] = Entry(case_id, build)


def case(
    family: str,
    /,
    rule: str = "VAL-1",
    where: Callable[..., bool] | None = None,
    **axes: Iterable[Any],
) -> Callable[[_Family], _Family]:
    """Register one case for each combination of the axes that `where` accepts.

    The function gets a `CaseBuilder` and one value of each axis. Its docstring says what could go
    wrong, and `rule` is the one that a wrong value breaks. An axis is a list of values, or a dict
    from the labels that ids should have to values.
    """

    def decorate(write: _Family) -> _Family:
        labelled = [_labelled(name, values).items() for name, values in axes.items()]
        for choice in product(*labelled):
            arguments = {name: value for name, (_, value) in zip(axes, choice, strict=True)}
            if where is None or where(**arguments):
                case_id = f"{family}/{'-'.join(label for label, _ in choice) or 'plain'}"
                register(case_id, partial(_build, case_id, rule, write, arguments))
        return write

    return decorate


def _labelled(axis: str, values: Iterable[Any]) -> Mapping[str, Any]:
    if isinstance(values, Mapping):
        return values
    return {_label(axis, value): value for value in values}


def _label(axis: str, value: Any) -> str:
    if isinstance(value, bool):
        return axis if value else f"no_{axis}"
    if isinstance(value, tuple | list):
        return "x".join(map(str, value)) or "scalar"
    return value if isinstance(value, str) else f"{axis}{value}"


def _build(
    case_id: str, rule: str, write: Callable[..., None], arguments: Mapping[str, Any]
) -> Case:
    builder = CaseBuilder()
    write(builder, **arguments)
    return builder.case(case_id, rule, " ".join((getdoc(write) or "").split()))


def matcher(globs: Iterable[str]) -> Callable[[str], Any]:
    """Tells whether an id matches a glob, or lies under an area or family that one names."""
    patterns = [translate(form) for glob in globs for form in (glob, f"{glob.rstrip('/')}/*")]
    return re.compile("|".join(patterns) or "(?!)").match


def areas() -> list[str]:
    found = pkgutil.iter_modules(import_module(SUITE).__path__)
    return [module.name for module in found if not module.name.startswith(("_", "test_"))]


def entries(globs: Sequence[str] = (), smoke: bool = False) -> list[Entry]:
    """The built-in cases that match any glob (all, if none is given), in the order of their ids."""
    if smoke:
        listed = SMOKE.read_text(encoding="utf-8").splitlines()
        wanted = matcher(globs or ["*"])
        return [e for e in entries([s for s in listed if s and s[0] != "#"]) if wanted(e.id)]
    globs = globs or ["*"]
    # A star matches slashes too, so only the text before the first wildcard narrows the search.
    stems = {re.split(r"[*?\[/]", glob)[0] for glob in globs}
    for area in filter(lambda area: area.startswith(tuple(stems)), areas()):
        module = import_module(f"{SUITE}.{area}")
        for inner in pkgutil.walk_packages(getattr(module, "__path__", []), f"{module.__name__}."):
            import_module(inner.name)
    return [_entries[case_id] for case_id in sorted(filter(matcher(globs), _entries))]
