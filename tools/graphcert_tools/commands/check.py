"""`graphcert check`: test a backend on your own model."""

import argparse
from pathlib import Path

from graphcert import oracle
from graphcert.backends.engines import EngineChoice, add_engine_options
from graphcert.cases.case import Case
from graphcert.interface import BadInput, Description, Unsupported
from graphcert.interface.models import check_model, read_model
from graphcert.judge.explain import explain
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import Outcome
from graphcert.oracle.difference import is_judged
from graphcert_tools.arguments import add_size_option
from graphcert_tools.check.cases import base_case, variants, without_each_pass
from graphcert_tools.check.feeds import complete_feeds, read_feeds
from graphcert_tools.reduce.failure import Failure, cures
from graphcert_tools.reduce.saving import add_reduce_options, reduce_and_save
from graphcert_tools.reduce.search import Reduction
from graphcert_tools.universal_checks import with_universal_checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an .onnx file")
    add_engine_options(add)
    add("--inputs", type=Path, metavar="FILE.npz", help="feeds; any that it lacks are made up")
    add_size_option(parser)
    add("--seed", type=int, default=0, help="for the feeds that are made up (default: 0)")
    add("--loss", metavar="OUTPUT", help="check one training step on this scalar output")
    add("--each-pass", action="store_true", help="also try with each of the backend's passes off")
    add_reduce_options(parser, "check", seconds=300)


def run(arguments: argparse.Namespace) -> int:
    model = read_model(arguments.model)
    check_model(model)
    given = read_feeds(arguments.inputs) if arguments.inputs else {}
    feeds = complete_feeds(model, given, dict(arguments.size), abs(arguments.seed))
    case = base_case(arguments.model.stem, model, feeds, arguments.loss)
    for name, feed in feeds.items():
        print(
            f"input {name!r}: {feed.dtype}{list(feed.shape)}{'' if name in given else ', made up'}"
        )
    with EngineChoice.of(arguments).open() as engine:
        backend = engine.description
        case = _answered(case, backend)
        cases = list(variants(case, backend))
        cases += without_each_pass(case, backend) if arguments.each_pass else ()
        cases = [with_universal_checks(variant, backend) for variant in cases]
        return _judge_all(Judge(engine, cache=False), cases, arguments)


def _answered(case: Case, backend: Description) -> Case:
    """Switches change no result, so the oracle is asked once."""
    advice = "If the feeds are to blame, give others with --inputs or --size"
    try:
        result = oracle.answers(case, False, backend.precision)
    except Unsupported as reason:
        raise BadInput(f"the model cannot be judged: {reason}. {advice}") from reason
    if result.disputed:
        raise BadInput(f"the model cannot be judged: {result.disputed}. {advice}")
    print(f"expected values: {result.basis}", flush=True)
    for name in [name for name, one in result.answers[0].anchors.items() if not is_judged(one)]:
        print(f"output {name!r} is not judged: with these feeds, rounding decides it")
    return case.with_answers(result.answers)


def _judge_all(judge: Judge, cases: list[Case], arguments: argparse.Namespace) -> int:
    found: list[Reduction] = []
    passed = 0
    for case in cases:
        result = judge.judge(case)
        if not result.faults:
            passed += result.outcome_of("values") is Outcome.PASS
            print(
                f"{case.id}: pass"
                if result.outcome_of("values") is Outcome.PASS
                else explain(result),
                flush=True,
            )
        elif any(
            known.failure == Failure.all_in(result)[0]
            and (not known.cure or cures(judge, case, known.failure, known.cure))
            for known in found
        ):
            print(f"{case.id}: {result.outcome}, as above", flush=True)
        else:
            found.append(reduce_and_save(judge, case, result, arguments))
    if not found and not passed:
        raise Unsupported("the backend supports this model under no setting, so nothing was judged")
    return int(bool(found))
