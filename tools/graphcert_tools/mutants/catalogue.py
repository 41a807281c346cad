"""What a mutant is, and the list of them."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from onnx import ModelProto

from graphcert.backends.engines import EngineChoice
from graphcert.cases.registry import matcher
from graphcert.interface import GraphcertError, Program, Request
from graphcert.interface.errors import unknown_name

Compile = Callable[[ModelProto, Request], Program]
Line = tuple[str, int]
"""A function's qualified name, and a line number in its file."""

LIKELY_AREAS = {
    "recompute": ("recompute",),
    "inplace": ("inplace",),
    "aliasing": ("inplace",),
    "allocation": ("inplace", "scheduling"),
    "outlining": ("outlining",),
    "duplicates": ("outlining", "rewrites"),
    "scopes": ("outlining", "rewrites"),
    "scheduling": ("scheduling",),
    "patterns": ("rewrites",),
    "folding": ("rewrites",),
    "numerics": ("numerics", "rewrites"),
    "gradients": ("gradients",),
    "optimizers": ("training",),
    "accumulation": ("training",),
    "pipelining": ("training",),
    "state": ("state", "training"),
}
"""For each part of a compiler, the areas of the suite to try first."""

_BACKENDS = "graphcert_tools.mutants.backend"


class BrokenMutant(GraphcertError):
    """It does not plant the fault that it says, so it measures nothing."""


@dataclass(frozen=True, eq=False)
class Mutant:
    name: str
    """`PART/fault`, perhaps after `blind/`. The part is a key of `LIKELY_AREAS`."""
    summary: str
    faulty: Compile
    sound: Compile
    """The same backend without the fault."""
    on_reference: bool
    """Otherwise it stands in front of unoptimised onnxruntime, and shows no plan."""
    shows_on: Callable[[ModelProto], bool] = lambda model: True
    """False only if the fault cannot matter to this model."""
    changed_lines: Callable[[], frozenset[Line]] = frozenset
    """Those of the reference, if any. Raises `BrokenMutant` if that code has moved."""

    @property
    def part(self) -> str:
        return self.name.removeprefix("blind/").partition("/")[0]

    def choice(self, sound: bool = False) -> EngineChoice:
        """The `--backend` that it is."""
        spec = f"py:{_BACKENDS}:Reference" if self.on_reference else f"onnx:{_BACKENDS}"
        options = {"mutant": self.name} | ({"sound": "1"} if sound else {})
        return EngineChoice(spec, options)


_registered: dict[str, Mutant] = {}


def register(mutant: Mutant) -> None:
    if mutant.part not in LIKELY_AREAS:
        raise unknown_name("part of a compiler", mutant.part, LIKELY_AREAS)
    if _registered.setdefault(mutant.name, mutant) is not mutant:
        raise BrokenMutant(f"two mutants are called {mutant.name!r}")


@cache
def _all() -> dict[str, Mutant]:
    for package in (import_module(f"{__package__}.{name}") for name in ("faults", "blind")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    return dict(sorted(_registered.items()))


def mutant_named(name: str) -> Mutant:
    if name not in _all():
        raise unknown_name("mutant", name, _all())
    return _all()[name]


def mutants(globs: Sequence[str] = ()) -> list[Mutant]:
    """Those that match any glob (all, if none is given), in the order of their names."""
    for glob in globs:
        if not any(map(matcher([glob]), _all())):
            raise unknown_name("mutant", glob, _all())
    return [_all()[name] for name in filter(matcher(globs or ["*"]), _all())]
