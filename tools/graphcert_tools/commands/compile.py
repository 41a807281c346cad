"""`graphcert compile`: show a model's plan, or export its step."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from onnx import ModelProto, numpy_helper

import graphcert_ref
from graphcert.analysis.facts import Facts
from graphcert.analysis.liveness import peak_bytes
from graphcert.backends.engines import DEFAULT_BACKEND, EngineChoice, add_engine_options
from graphcert.cases.case import Case, Run
from graphcert.cases.vetting import check_request
from graphcert.interface import SGD, Adam, AdamW, Array, BadInput, Plan, Request, Unsupported
from graphcert.interface.files import read_json, refuse_foreign, write_atomically
from graphcert.interface.models import check_model, read_model
from graphcert.interface.request import RecomputeMode
from graphcert.judge.fitting import fit
from graphcert.judge.observation import BackendError
from graphcert_ref.export.step import PRODUCER
from graphcert_ref.importer.inputs import Inputs
from graphcert_ref.ir import Type
from graphcert_tools.arguments import add_size_option
from graphcert_tools.check.feeds import complete_feeds
from graphcert_tools.report.plan_page import plan_page
from graphcert_tools.report.rendering import PAGE_MARK, write_page

_OPTIMIZERS = {"sgd": SGD, "adam": Adam, "adamw": AdamW}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an .onnx file")
    add_engine_options(add)
    add_size_option(parser)
    add("--request", type=Path, metavar="FILE", help="a Request as JSON, which flags override")
    add("--html", type=Path, metavar="FILE", help="write a picture of the plan")
    add("--export", type=Path, metavar="FILE", help="write the whole step as standard ONNX")
    add("--text", action="store_true", help="print the reference's graph")

    add = parser.add_argument_group("what to compute").add_argument
    add("--anchor", dest="anchors", action="append", metavar="NAME", help="a value to return")
    add("--loss", metavar="NAME", help="the scalar to differentiate")
    add("--lr", type=float, help="train, at this learning rate")
    add("--optimizer", dest="kind", choices=_OPTIMIZERS, help="default: sgd")
    add("--trainable", action="append", metavar="GLOB", help="initializers to train")
    add("--freeze", action="append", metavar="GLOB", help="initializers not to train")
    add("--batches-per-step", type=int, metavar="N")
    add("--accumulation", type=int, metavar="N", help="micro-batches per update")

    add = parser.add_argument_group("switches (default: the backend's)").add_argument
    add("--recompute", choices=get_args(RecomputeMode))
    add("--memory-budget", type=int, metavar="BYTES")
    for switch in ("inplace", "outline", "merge-duplicates", "fuse", "pipeline"):
        add(f"--{switch}", action=argparse.BooleanOptionalAction)
    add("--outline-threshold", type=float, metavar="VALUE")
    add(
        "--patterns",
        type=lambda text: text.replace(",", " ").split(),
        metavar="A,B",
        help="only these rewrites; '' for none",
    )
    add("--merge-updates", choices=("none", "all", "tight", "loose"))
    add("--devices", type=int, metavar="N")
    add("--stop-after", metavar="PASS")


def run(arguments: argparse.Namespace) -> int:
    choice = EngineChoice.of(arguments)
    is_reference = choice.spec == DEFAULT_BACKEND and not choice.options
    if (arguments.export or arguments.text) and not is_reference:
        raise BadInput("--export and --text need the reference backend, with no options")
    for path, mark in ((arguments.html, PAGE_MARK), (arguments.export, PRODUCER.encode())):
        if path:
            refuse_foreign(path, mark)
    model, request = read_model(arguments.model), _request(arguments)
    if not is_reference:  # the reference does this as it imports
        check_model(model)
        check_request(model, request)

    feeds: dict[str, Array] = {}
    inputs = Inputs(model, request)
    if inputs.symbolic or arguments.size or not is_reference:
        given = {name: _zeros(name, inputs.declared[name]) for name in request.input_shapes}
        feeds = complete_feeds(model, given, dict(arguments.size))
        request = request.replace(input_shapes={name: x.shape for name, x in feeds.items()})
        for name, feed in feeds.items():
            print(f"input {name!r}: {feed.dtype}{list(feed.shape)}")

    if is_reference:
        plan = _on_reference(model, request, arguments)
    else:
        plan = _on_backend(choice, model, request, feeds)
        _print_table(_summary(plan))
    if arguments.html:
        write_page(arguments.html, plan_page(plan, arguments.model.name))
    return 0


def _zeros(name: str, type: Type) -> Array:
    try:
        return np.zeros(type.shape or (), type.dtype)
    except (MemoryError, ValueError) as error:
        raise BadInput(f"input {name!r} is too large: {error}") from None


def _request(arguments: argparse.Namespace) -> Request:
    request = read_json(arguments.request, Request, "a request") if arguments.request else Request()
    flags: dict[str, Any] = {
        field: value
        for field in Request.__struct_fields__
        if (value := getattr(arguments, field, None)) is not None
    }
    if arguments.lr is not None:
        flags["optimizer"] = _OPTIMIZERS[arguments.kind or "sgd"](lr=arguments.lr)
    elif arguments.kind:
        raise BadInput("--optimizer needs --lr")
    request = Request(**msgspec.structs.asdict(request) | flags)
    if request.loss is None and (request.trainable or request.freeze):
        raise BadInput("trainable and freeze need a loss")
    return request


def _on_reference(model: ModelProto, request: Request, arguments: argparse.Namespace) -> Plan:
    program = graphcert_ref.compile(model, request)
    if arguments.text:
        print(program.text())
    plan, seconds = program.plan(), program.compilation().seconds
    _print_table(_summary(plan))
    if program.trainable:
        print(f"trainable: {', '.join(program.trainable)}")
    print("time per pass")
    times = {**seconds, "total": sum(seconds.values())}
    _print_table((f"  {name}", f"{spent * 1000:.1f} ms") for name, spent in times.items())
    if arguments.export:
        step = program.export()
        # As defaults of the inputs, so that the one file is enough to start training.
        step.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in program.state().items()
        )
        write_atomically(arguments.export, step.SerializeToString())
    return plan


def _on_backend(
    choice: EngineChoice, model: ModelProto, request: Request, feeds: dict[str, Array]
) -> Plan:
    """Some engines show a plan only once they have run."""
    leading = request.leading_shape
    step = Run({name: np.broadcast_to(x, leading + x.shape) for name, x in feeds.items()})
    case = Case("compile", model, request, [] if request.stop_after else [step], ())
    with choice.open() as engine:
        job = fit(case, engine.description)
        for field in Request.__struct_fields__:
            if field != "anchors" and getattr(job.request, field) != getattr(request, field):
                print(f"{field} is ignored: the backend does not declare it")
        try:
            plan = engine.observe(job).plan
        except BackendError as error:
            cause = str(error).partition("\n  File ")[0]
            raise BackendError(f"the backend cannot run this model: {cause}") from error
    if plan is None:
        raise Unsupported(f"backend {choice.spec!r} shows no plan")
    return plan


def _summary(plan: Plan) -> Iterator[tuple[str, str]]:
    facts = Facts(plan)
    yield "steps", f"{len(facts.steps):,}"
    yield "graphs", f"{len(plan.graphs):,}"
    yield "calls", f"{sum(step.kind == 'call' for g in plan.graphs for step in g.steps):,}"
    yield "recomputed", f"{sum(step.role == 'recompute' for step in facts.leaves):,}"
    if plan.buffers:
        peak = peak_bytes(facts) if plan.peak_bytes is None else plan.peak_bytes
        yield "in place", f"{sum(map(facts.is_in_place, facts.steps)):,}"
        yield "peak bytes", f"{peak:,}"


def _print_table(rows: Iterator[tuple[str, str]]) -> None:
    for label, figure in rows:
        print(f"{label:<20}{figure:>14}")
