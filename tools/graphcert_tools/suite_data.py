"""Regenerates the data files of the built-in suite: `python -m graphcert_tools.suite_data WHAT`."""

import argparse
import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tomlkit

import graphcert_ref
from graphcert import oracle
from graphcert.cases.case import Case
from graphcert.cases.graph_builder import DEFAULT_OPSET
from graphcert.cases.registry import SMOKE, entries, matcher
from graphcert.interface import Unsupported
from graphcert.interface.files import write_atomically
from graphcert.suite._sketch import signature
from graphcert.suite.lowered.sources import SOURCES
from graphcert.suite.lowered.stored import NEW, step_file
from graphcert.suite.rewrites import table
from graphcert.suite.rewrites.edits import EDITS
from graphcert_tools.mutants import smoke
from graphcert_tools.mutants.catalogue import mutants
from graphcert_tools.mutants.hunt import KILLERS, Scope, built, hunt

MOST_NODES = 130
"""In one derived case. A pattern with more sites than fit gets an even sample of them."""
_RESHAPES = frozenset({"Concat", "Expand", "Gather", "Reshape", "Slice", "Split", "Squeeze"})
_MOVES = _RESHAPES | {"Transpose", "Unsqueeze", "Shape", "DepthToSpace", "SpaceToDepth"}
_SIZE_DEPENDENT = _RESHAPES | {"MatMul", "Gemm", "LayerNormalization", "ReduceMean", "Shape"}
_INVALID = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
    ValueError,
)


def _answer(
    pattern: table.Pattern, variant: str, sites: Sequence[int] = ()
) -> tuple[Case, list[Any]] | None:
    """None unless the model is valid, and the oracle is sure of a finite answer for it."""
    try:
        case = table.derived_case(pattern, variant, sites)
        onnx.checker.check_model(case.model, full_check=True)
        result = oracle.answers(case, cache=False)
    except (*_INVALID, Unsupported):
        return None
    expected = [each for answer in result.answers for each in answer.anchors.values()]
    numbers = [np.asarray(part) for each in expected for part in (each.value, each.tolerance)]
    if result.disputed or not all(np.isfinite(part).all() for part in numbers):
        return None
    return case, [each.value for each in expected]


def _same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(np.array_equal, one, other))


def _sites(pattern: table.Pattern, edit: str) -> list[int]:
    count = table.count_sites(pattern, edit)
    unedited = count and _answer(pattern, edit, [count])
    if not unedited:
        return []
    sites, answers = [], [unedited[1]]
    for site in range(count):
        found = _answer(pattern, edit, [site])
        # An attribute that changes nothing tests nothing. The other edits matter regardless.
        if found and not (edit == "attribute" and any(_same(found[1], seen) for seen in answers)):
            sites.append(site)
            answers.append(found[1])
    room = MOST_NODES // len(unedited[0].model.graph.node)
    if len(sites) > room:
        sites = [sites[at * len(sites) // room] for at in range(room)]
    return sites if sites and _answer(pattern, edit, sites) else []


def _worth_trying(pattern: table.Pattern) -> set[str]:
    """Leaves out the variants that could show nothing new, since each costs every user time."""
    case = table.derived_case(pattern, "exposed", [-1])
    ops = [node.op_type for node in case.model.graph.node if node.op_type != "Neg"]
    has_floats = any(t.data_type == t.FLOAT for t in case.model.graph.initializer)
    has_arithmetic = has_floats or not _MOVES.issuperset(ops)
    conditions = {
        "reread": len(ops) > 1,
        "shared": has_floats,
        "float64": pattern.dtype == "float32" and has_arithmetic,
        "float16": pattern.dtype == "float32" and has_floats,
        "opset11": pattern.opset == DEFAULT_OPSET and any(map(_changed_since_11, ops)),
        "symbolic": not _SIZE_DEPENDENT.isdisjoint(ops),
    }
    return {name for name in (*EDITS, *table.SETTINGS) if conditions.get(name, True)}


def _changed_since_11(op_type: str) -> bool:
    if not onnx.defs.has(op_type, 11):
        return False
    return "Softmax" in op_type or signature(op_type, 11) != signature(op_type, DEFAULT_OPSET)


def derive(pattern: table.Pattern) -> dict[str, list[int]]:
    """The variants that are worth a case, each with the sites that it edits."""
    wanted = _worth_trying(pattern)
    edits = {edit: sites for edit in EDITS if edit in wanted and (sites := _sites(pattern, edit))}
    settings = (name for name in table.SETTINGS if name in wanted and _answer(pattern, name))
    return edits | {name: [] for name in settings}


def write_near_misses(globs: Sequence[str]) -> None:
    entries(["rewrites"])  # imports the patterns
    wanted, known = matcher(globs), table.derived()
    document = tomlkit.document()
    document.add(tomlkit.comment("Written by: python -m graphcert_tools.suite_data near-misses"))
    for name, pattern in sorted(table.PATTERNS.items()):
        row = tomlkit.inline_table()
        row.update(derive(pattern) if wanted(name) or name not in known else known[name])
        document.add(name, row)
    write_atomically(Path(str(table.DERIVED)), tomlkit.dumps(document).encode())


def write_lowered(globs: Sequence[str]) -> None:
    for name in filter(matcher(globs), SOURCES):
        source = SOURCES[name]()
        model = graphcert_ref.compile(source.model, source.request).export()
        weights = {NEW + tensor.name for tensor in source.model.graph.initializer}
        for output in list(model.graph.output):  # the oracle states no optimizer state
            if output.name.startswith(NEW) and output.name not in weights:
                model.graph.output.remove(output)
        onnx.checker.check_model(model, full_check=True)
        data = gzip.compress(model.SerializeToString(deterministic=True), mtime=0)
        write_atomically(Path(str(step_file(name))), data)


def write_smoke(globs: Sequence[str]) -> None:
    """Finds a killer for each of these mutants, and chooses the smoke cases around them."""
    kills = {mutant.name: hunt(mutant, Scope()) for mutant in mutants(globs)}
    killers = {name: kill.case for name, kill in kills.items() if kill}
    note = "# Written by: python -m graphcert_tools.suite_data smoke\n"
    write_atomically(KILLERS, (note + tomlkit.dumps(killers)).encode())
    chosen = smoke.choose(map(built, Scope().ids()), killers.values())
    write_atomically(Path(str(SMOKE)), (note + "\n".join(chosen) + "\n").encode())


def main() -> None:
    writers = {"near-misses": write_near_misses, "lowered": write_lowered, "smoke": write_smoke}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=writers)
    parser.add_argument(
        "globs", nargs="*", default=["*"], help="only these patterns, steps or mutants"
    )
    arguments = parser.parse_args()
    writers[arguments.what](arguments.globs)


if __name__ == "__main__":
    main()
