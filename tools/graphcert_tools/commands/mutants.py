"""`graphcert mutants`: show which case kills which planted fault."""

import argparse
import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from textwrap import indent

from graphcert.interface import BadInput
from graphcert_tools.arguments import positive
from graphcert_tools.mutants.catalogue import BrokenMutant, Mutant, mutant_named, mutants
from graphcert_tools.mutants.fuzzing import fuzz
from graphcert_tools.mutants.hunt import Kill, Scope, hunt
from graphcert_tools.processes import add_jobs_option, process_pool

_Fates = dict[str, Kill | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="MUTANT", help="names, globs or parts (default: all)")
    add("--list", action="store_true", help="say what each one is, and how to use it as a backend")
    add(
        "--case",
        action="append",
        default=[],
        metavar="GLOB",
        help="try only these cases; may be repeated (default: every area but onnx)",
    )
    add("--smoke", action="store_true", help="try only the small, quick subset")
    add("--fuzz", action="store_true", help="try the fuzzer's graphs in place of the suite")
    add(
        "--seconds",
        type=positive(float),
        default=60.0,
        help="the fuzzer's CPU time for each mutant (default: 60)",
    )
    add("--seed", type=int, default=0, help="the fuzzer's seed (default: 0)")
    add("--verbose", action="store_true", help="also show what each killing case saw")
    add_jobs_option(parser)


def run(arguments: argparse.Namespace) -> int:
    chosen = mutants(arguments.names)
    for mutant in chosen:
        mutant.changed_lines()
    if arguments.list:
        for mutant in chosen:
            print(f"{mutant.name}: {mutant.summary}\n    {shlex.join(mutant.choice().arguments())}")
        return 0
    width = max(len(mutant.name) for mutant in chosen)
    kills = []
    for name, kill in (fate for fates in _search(arguments, chosen) for fate in fates.items()):
        print(f"{name:{width}}  {_fate(mutant_named(name), kill)}", flush=True)
        if kill:
            kills.append(kill)
            if arguments.verbose:
                print(indent(kill.fault.message, "    "))
    core = sum(kill.is_core for kill in kills)
    print(
        f"{len(kills)} of {len(chosen)} mutants killed ({len(kills) / len(chosen):.1%}): "
        f"{core} by a core rule, {len(kills) - core} only by an exact one"
    )
    return int(len(kills) < len(chosen))


def _search(arguments: argparse.Namespace, chosen: Sequence[Mutant]) -> Iterator[_Fates]:
    """Processes are sent the mutants' names."""
    work: Callable[[list[str]], _Fates]
    if arguments.fuzz:
        if arguments.case or arguments.smoke:
            raise BadInput("--fuzz draws its own cases, so it excludes --case and --smoke")
        work = partial(_fuzz, arguments.seconds, arguments.seed)
        plain, slipped = ([m.name for m in chosen if m.on_reference == on] for on in (False, True))
        shares = (slipped[at :: arguments.jobs] for at in range(arguments.jobs))
        batches = [batch for batch in (plain, *shares) if batch]
    else:
        for glob in arguments.case:
            if not Scope((glob,), arguments.smoke).ids():
                raise BadInput(f"no case is selected by {glob!r}")
        work = partial(_hunt, Scope(tuple(arguments.case), arguments.smoke))
        batches = [[mutant.name] for mutant in chosen]
    if (jobs := min(arguments.jobs, len(batches))) == 1:
        yield from map(work, batches)
        return
    try:
        with process_pool(jobs) as pool:
            yield from pool.map(work, batches)
    except BrokenProcessPool:
        raise BrokenMutant("a mutant took its process down; --jobs 1 shows which") from None


def _hunt(scope: Scope, names: list[str]) -> _Fates:
    return {name: hunt(mutant_named(name), scope) for name in names}


def _fuzz(seconds: float, seed: int, names: list[str]) -> _Fates:
    kills = fuzz([mutant_named(name) for name in names], seconds, seed)
    return {name: kills.get(name) for name in names}


def _fate(mutant: Mutant, kill: Kill | None) -> str:
    if kill is None:
        return f"SURVIVED  {mutant.summary}"
    level = "core" if kill.is_core else "exact"
    return f"{level:5}  {kill.fault.rule:7}  {kill.fault.outcome:5}  {kill.case}"
