"""The passes, in order, and what each switch of a request turns on."""

import contextlib
import gc
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from graphcert.interface import BadInput, Request
from graphcert.interface.errors import unknown_name
from graphcert.interface.request import RecomputeMode
from graphcert_ref.importer.module import Importer
from graphcert_ref.ir import Module, Type
from graphcert_ref.ir.verify import InvalidGraph, verify
from graphcert_ref.ops import registry
from graphcert_ref.passes.allocate import Allocate
from graphcert_ref.passes.autodiff import Autodiff
from graphcert_ref.passes.base import Decisions, Pass, Skip
from graphcert_ref.passes.budget import FitBudget
from graphcert_ref.passes.devices import AssignDevices, InsertCopies
from graphcert_ref.passes.duplicates import MergeDuplicates
from graphcert_ref.passes.fold import Fold
from graphcert_ref.passes.fuse import Fuse
from graphcert_ref.passes.inplace import Inplace
from graphcert_ref.passes.lower import Lower
from graphcert_ref.passes.merge_updates import MergeUpdates
from graphcert_ref.passes.outline import Outline
from graphcert_ref.passes.patterns import PATTERNS, Patterns
from graphcert_ref.passes.pipeline import AssignStages, InsertStashes
from graphcert_ref.passes.prune import Prune
from graphcert_ref.passes.recompute import Recompute
from graphcert_ref.passes.schedule import Schedule
from graphcert_ref.passes.tile import Tile
from graphcert_ref.passes.updates import Updates

OPTIONAL_PASSES = (
    "fold",
    "patterns",
    "recompute",
    "merge_updates",
    "fuse",
    "tile",
    "outline",
    "merge_duplicates",
    "inplace",
)
"""Those that `disabled_passes` may name."""

_WORTH_FUSING = 1024
"""Elements. Unless `fuse` is asked for, smaller nodes stay apart, so plans are easier to read."""

_ALWAYS_IN_EFFECT = ("MatMulOp", "ConvDataGrad", "SplitGradOpToConcat", "ScanToLoop")
"""Patterns whose work the importer or an op itself does. Naming them is harmless."""


class Compilation(NamedTuple):
    module: Module
    seconds: dict[str, float]
    """Wall time by pass."""


def passes_for(request: Request) -> list[Pass]:
    """A switch that is unset means on, except for `merge_updates`."""
    disabled = request.disabled_passes or ()
    patterns = Patterns(frozenset(PATTERNS if request.patterns is None else request.patterns))
    threshold = 1.0 if request.outline_threshold is None else request.outline_threshold
    merge_threshold = 1_000_000 if request.merge_threshold is None else request.merge_threshold
    usual: RecomputeMode = "auto" if request.memory_budget is None else "manual"
    mode = "none" if "recompute" in disabled else request.recompute or usual
    trains, rewrites = request.loss is not None, bool(patterns.enabled)
    outlines, overwrites = request.outline is not False, request.inplace is not False

    def chosen(steps: list[tuple[Pass, bool]]) -> list[Pass]:
        return [step if on and step.name not in disabled else Skip(step.name) for step, on in steps]

    before = chosen(
        [
            # A Split stays whole for now, so that its gradient is one Concat.
            (Patterns(set(patterns.enabled) - {"SplitOp"}), rewrites),
            (Lower(), True),
            (AssignDevices(), True),
            (AssignStages(), True),
            (Autodiff(), trains),
            (Updates(), trains),
            (Prune(), True),
            (Fold(), True),
            (patterns, rewrites),
        ]
    )
    after = chosen(
        [
            (Lower(), trains),
            (patterns, rewrites and trains),
            (MergeUpdates(request.merge_updates or "none", merge_threshold), trains),
            (InsertCopies(), True),
            (InsertStashes(), True),
            (Fuse() if request.fuse else Fuse(_WORTH_FUSING), request.fuse is not False),
            (Tile(), request.fuse is not False),
            (Schedule(), outlines or overwrites),
            (Outline(threshold, request.outline_trim is not False), outlines),
            (MergeDuplicates(), request.merge_duplicates is not False),
            (Inplace(), overwrites),
            (Schedule(), True),
            (Allocate(), True),
        ]
    )
    recompute: Pass = Recompute(mode) if trains else Skip("recompute")
    if request.memory_budget is not None:
        recompute = FitBudget(tuple(after), mode)
    steps = [Skip("import"), *before, recompute, *after]
    if request.stop_after is None:
        return steps
    # A pass that runs several times stops after its last run.
    positions = {step.name: position for position, step in enumerate(steps)}
    if request.stop_after not in positions:
        raise unknown_name("pass", request.stop_after, positions)
    return steps[: positions[request.stop_after] + 1]


def check_switches(request: Request) -> None:
    """Refuse unknown names now, even if compiling must wait for the first feeds."""
    for name in set(request.disabled_passes or ()) - set(OPTIONAL_PASSES):
        raise unknown_name("optional pass", name, OPTIONAL_PASSES)
    named = {name for hint in request.hints.values() for name in hint.exclude_patterns or ()}
    if named := named.union(request.patterns or ()) - PATTERNS.keys():
        required = {cls.pattern for cls in registry.classes().values()} - {""}
        for name in named - required.union(_ALWAYS_IN_EFFECT):
            raise unknown_name("pattern", name, [*PATTERNS, *required])
    if request.stop_after is not None:
        passes_for(request)


def compile_module(
    importer: Importer, inputs: Mapping[str, Type], request: Request, verifies: bool = False
) -> Compilation:
    log = Decisions()
    seconds: dict[str, float] = {}
    with _collector_paused():
        start = time.perf_counter()
        module = importer.module(inputs, request)
        for step in passes_for(request):
            step.run(module, log)
            if not isinstance(step, Skip) or step.name == "import":
                seconds[step.name] = seconds.get(step.name, 0.0) + time.perf_counter() - start
                if verifies:
                    _verify_after(step, module)
            start = time.perf_counter()
    _check_size(module.main.arena_bytes)
    return Compilation(module, seconds)


def _verify_after(step: Pass, module: Module) -> None:
    try:
        verify(module)
    except InvalidGraph as error:
        raise InvalidGraph(f"after {step.name}: {error}") from error


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects and frees few, so each collection would scan them in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _check_size(needed: int) -> None:
    if needed > 2**30:
        import psutil  # too slow to import for the small graphs that most runs compile

        if needed > (total := psutil.virtual_memory().total):
            raise BadInput(
                f"these shapes need {needed / 2**30:,.1f} GiB at once, "
                f"but this machine has {total / 2**30:,.1f} GiB"
            )
