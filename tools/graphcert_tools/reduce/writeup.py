"""A reduced failure as files: a fixture, its graph as text, a script and a bug report."""

import re
import shlex
from dataclasses import replace
from importlib.metadata import version

import msgspec
import onnx

from graphcert.backends.engines import EngineChoice
from graphcert.cases.case import Case
from graphcert.fixtures.reading import id_part
from graphcert.fixtures.writing import Files, encode_case
from graphcert.interface import Description, Request
from graphcert.judge.explain import explain
from graphcert.models import all_nodes
from graphcert.oracle.cache import digest
from graphcert_tools.reduce.script import MAX_TEXT_BYTES, script
from graphcert_tools.reduce.search import Reduction
from graphcert_tools.report.rendering import inline_markdown

_MAX_FEED_CHARACTERS = 2000
_OWN_MODULE = (
    "If the backend's module is not installed, work in the folder that holds it, and give both "
    "commands the path of this one."
)


def _ops(case: Case) -> list[str]:
    return list(dict.fromkeys(id_part(node.op_type) for node in all_nodes(case.model)))


def folder_name(reduction: Reduction) -> str:
    case = reduction.case
    mark = digest(case.model.SerializeToString(), case.request, reduction.failure.symptom).hex()
    return f"{id_part('-'.join(_ops(case)[:4]))}-{mark[:6]}"


def headline(reduction: Reduction) -> str:
    """One line that says what goes wrong, and where."""
    failure, ops = reduction.failure, _ops(reduction.case)
    what = failure.symptom if failure.outcome == "fail" else failure.outcome
    return f"{what} with {', '.join(ops[:8]) or 'no node'}" + ", ..." * (len(ops) > 8)


def sizes(reduction: Reduction) -> str:
    before, after = reduction.nodes_before, len(reduction.case.model.graph.node)
    return f"from {before} node{'s' * (before != 1)} to {after}"


def cure_text(reduction: Reduction) -> str:
    if not reduction.cure:
        return "No declared switch or pass was found that makes it go away."
    return f"It goes away with {' and '.join(map(str, reduction.cure))}."


def write_up(
    reduction: Reduction, source: str, choice: EngineChoice, backend: Description
) -> Files:
    case_id = f"reduced/{id_part(backend.name)}/{folder_name(reduction)}"
    title = f"{backend.label}: {headline(reduction)}"
    case = replace(reduction.case, id=case_id, summary=f"{title}. {cure_text(reduction)}")
    extras = {"repro.py": script(case, reduction.failure, choice, backend)}
    if case.model.ByteSize() <= MAX_TEXT_BYTES:
        extras["model.onnxtxt"] = onnx.printer.to_text(case.model) + "\n"
    paragraphs = [
        f"# {inline_markdown(title)}",
        _fenced(without_folders(explain(msgspec.structs.replace(reduction.result, id=case_id)))),
        inline_markdown(f"{cure_text(reduction)} {reduction.note}"),
        *_model_section(case, extras.get("model.onnxtxt")),
        "## To reproduce",
        "Run `python repro.py`. With graphcert installed, this judges the same case:",
        _fenced(shlex.join(["graphcert", "test", *choice.arguments(), "--fixtures=."]), "sh"),
        *[_OWN_MODULE] * choice.spec.startswith(("py:", "onnx:", "optimizer:")),
        f"Reduced {sizes(reduction)} by graphcert {version('graphcert')}, "
        f"with onnx {version('onnx')}. Source: {inline_markdown(source)}",
    ]
    extras["report.md"] = "\n\n".join(paragraphs) + "\n"
    return encode_case(case, source, {name: text.encode() for name, text in extras.items()})


def without_folders(text: str) -> str:
    """A bug report is made public, and the paths in a traceback can name its author."""
    return re.sub(r'(File ")[^"\n]*[/\\]', r"\1", text)


def _model_section(case: Case, text: str | None) -> list[str]:
    parts = ["## Model", "See `model.onnx`." if text is None else _fenced(text)]
    feeds = [
        f"run {number}, {name!r}: {feed!r}"
        for number, run in enumerate(case.runs, 1)
        for name, feed in run.feeds.items()
    ]
    if 0 < sum(map(len, feeds)) <= _MAX_FEED_CHARACTERS:
        parts += ["## Feeds", _fenced("\n".join(feeds))]
    if case.request != Request():
        parts += ["## Request", _fenced(msgspec.json.encode(case.request).decode(), "json")]
    return parts


def _fenced(text: str, language: str = "text") -> str:
    """The fence is longer than any run of backticks in the text, which so cannot close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
