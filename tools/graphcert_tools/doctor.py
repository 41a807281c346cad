"""Tells a miswired adapter from a faulty engine.

The first probes only pass numbers through, so an engine has nothing to get wrong in them. The next
ask for each thing that the backend declares. Only then is arithmetic judged. The last try the
parts of ONNX that engines often lack, and that an adapter can make up for.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from textwrap import fill
from typing import Any, Literal

import numpy as np

from graphcert.analysis.facts import Facts
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case
from graphcert.cases.graph_builder import DEFAULT_OPSET
from graphcert.interface import SGD, Capability, Description, GraphcertError, Unsupported
from graphcert.interface.request import gradient_of
from graphcert.judge.explain import explain
from graphcert.judge.fitting import fit
from graphcert.judge.observation import Engine, Observation
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import Outcome

_PREREQUISITES = {
    Capability.SET_OPTIMIZER: Capability.TRAINING,
    Capability.ACCUMULATION: Capability.TRAINING,
}


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "skipped", "advice", "adapter", "engine"]
    question: str
    message: str = ""


class _Miswired(GraphcertError):
    pass


def examine(engine: Engine) -> Iterator[Finding]:
    """Stops after the first stage that finds the adapter at fault, since later ones rest on it."""
    can = engine.description.capabilities
    declared = [probe for needs, probe in _PROBES if can.issuperset(needs)]
    for stage in ([_feeds_and_results], declared):
        findings = [_probe(engine, probe) for probe in stage]
        yield from findings
        if any(finding.verdict == "adapter" for finding in findings):
            return
    judge = Judge(engine, cache=False)
    arithmetic = {
        "a small network gives the right values": _network(engine.description).case("net")
    }
    if Capability.TRAINING in can:
        arithmetic["training steps give the right weights"] = _training(engine.description)
    findings = [_judged(judge, question, case) for question, case in arithmetic.items()]
    yield from findings
    if any(finding.verdict == "engine" for finding in findings):
        return
    for write, advice in _OFTEN_LACKING.items():
        g, dtype = _builder(engine.description)
        write(g, dtype)
        finding = _judged(judge, _question(write), g.case("lacking"))
        if finding.verdict == "engine":
            seen = "\n".join(re.findall(r"(?m)^  \S.*", finding.message))  # no rule, no frames
            finding = Finding("advice", finding.question, f"{seen}\n{fill(advice, 88)}")
        yield finding


def _judged(judge: Judge, question: str, case: Case) -> Finding:
    result = judge.judge(case)
    if result.outcome is Outcome.PASS:
        return Finding("ok", question)
    return Finding(
        "engine" if result.faults else "skipped", question, explain(result).partition("\n")[2]
    )


def _question(probe: Callable[..., None]) -> str:
    sentence = (probe.__doc__ or "").rstrip(".")
    return sentence[:1].lower() + sentence[1:]


def _probe(engine: Engine, probe: Callable[[Engine], None]) -> Finding:
    question = _question(probe)
    try:
        probe(engine)
    except Unsupported as lack:
        return Finding("adapter", question, f"it declines even this simple case: {lack}")
    except GraphcertError as error:
        return Finding("adapter", question, str(error))
    return Finding("ok", question)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise _Miswired(complaint)


def _observe(engine: Engine, case: Case) -> Observation:
    return engine.observe(fit(case, engine.description))


def _builder(backend: Description) -> tuple[CaseBuilder, str]:
    """A builder at an opset that the backend reads, and a type that it takes."""
    g = CaseBuilder()
    first, last = backend.opsets or (DEFAULT_OPSET, DEFAULT_OPSET)
    g.opset = min(max(DEFAULT_OPSET, first), last)
    usable = [name for name in ("float32", "float16", "float64") if name in (backend.dtypes or ())]
    return g, usable[0] if usable else "float32"


def _network(backend: Description) -> CaseBuilder:
    g, dtype = _builder(backend)
    x, w = g.input("x", dtype, [4, 8]), g.weight("w", dtype, [8, 8])
    hidden = g.Relu(g.MatMul(x, w, name="product"), name="relu", out="hidden")
    g.output(g.Add(g.MatMul(hidden, w, name="again"), x, name="sum", out="y"))
    return g


def _training(backend: Description, then: SGD | None = None) -> Case:
    g = _network(backend)
    g.train(g.ReduceSum(g.Mul(g.outputs[0], g.outputs[0]), keepdims=0, out="loss"), SGD(lr=1e-4))
    g.anchor("loss", gradient_of("w"))
    g.run()
    g.run(optimizer=then)
    return g.case("training")


def _feeds_and_results(engine: Engine) -> None:
    """Feeds reach the right inputs, and results come back under the right names."""
    g, dtype = _builder(engine.description)
    # No order of these names, by place or by alphabet, pairs inputs and outputs by luck.
    inputs = {name: g.input(name, dtype, [2, 3]) for name in ("m", "z", "a")}
    sources = {"out_q": "z", "out_b": "a", "out_k": "m"}
    g.output(*(g.Identity(inputs[source], out=name) for name, source in sources.items()))
    for start in (0, 20):  # small whole numbers are exact in any precision
        g.run(dict(zip(inputs, np.arange(start, start + 18).reshape(3, 2, 3), strict=True)))
    case = g.case("wiring")
    seen = _observe(engine, case)
    _require(not seen.changed_feeds, f"it wrote to the feeds {seen.changed_feeds}; copy them first")
    _require(
        not seen.changed_results,
        f"the results {seen.changed_results} changed after `run` returned; return copies",
    )
    for run, result in zip(case.runs, seen.runs, strict=True):
        _require_names(list(sources), result.anchors)
        for name, source in sources.items():
            _require_same(name, result.anchors[name], source, run.feeds, case.runs[0].feeds)


def _require_names(wanted: list[str], seen: Mapping[str, Any]) -> None:
    _require(
        seen.keys() >= set(wanted),
        f"`run` returned the names {list(seen)}, but the anchors are {wanted}",
    )


def _require_same(
    name: str, value: Any, source: str, feeds: Mapping[str, Any], first_feeds: Mapping[str, Any]
) -> None:
    fed = feeds[source]
    _require(isinstance(value, np.ndarray), f"{name} is a {type(value).__name__}, not an array")
    _require(value.dtype == fed.dtype, f"{name} has type {value.dtype}, not {fed.dtype}")
    _require(value.shape == fed.shape, f"{name} has shape {value.shape}, not {fed.shape}")
    if np.array_equal(value, fed):
        return
    for other, array in feeds.items():
        mixed_up = f"{name} holds the feed {other!r}, not {source!r}; match them by name, not order"
        _require(not np.array_equal(value, array), mixed_up)
    stale = f"{name} holds the first run's feed in the second run; bind feeds on every run"
    _require(not np.array_equal(value, first_feeds[source]), stale)
    shuffled = f"{name} has the right numbers in the wrong order; arrays are row-major"
    _require(sorted(value.flat) != sorted(fed.flat), shuffled)
    raise _Miswired(f"{name} should be a copy of {fed.tolist()}, but is {value.tolist()}")


def _declaration(engine: Engine) -> None:
    """What it declares is consistent."""
    can = engine.description.capabilities
    for capability, needed in _PREREQUISITES.items():
        _require(capability not in can or needed in can, f"{capability} needs {needed} as well")


def _anchors(engine: Engine) -> None:
    """An inner value comes back when it is an anchor."""
    g = _network(engine.description)
    g.anchor("hidden")
    _require_names(["hidden"], _observe(engine, g.case("anchors")).runs[0].anchors)


def _plan(engine: Engine) -> Facts:
    plan = _observe(engine, _network(engine.description).case("plan")).plan
    if plan is None:
        raise _Miswired("a plan is declared, but `Program.plan` gives none")
    return Facts(plan)


def _order(engine: Engine) -> None:
    """It shows a well-formed plan."""
    _require(_plan(engine).steps, "the plan's main graph has no steps")


def _origins(engine: Engine) -> None:
    """The plan's origins are the names of the model's nodes."""
    nodes = {node.name for node in _network(engine.description).nodes}
    origins = {origin for step in _plan(engine).leaves for origin in step.origins}
    _require(origins and origins <= nodes, f"the origins {sorted(origins)} are not {sorted(nodes)}")


def _buffers(engine: Engine) -> None:
    """The plan places values in buffers."""
    values = _plan(engine).plan.values.values()
    _require(any(value.place for value in values), "no value in the plan has a `place`")


def _trace(engine: Engine) -> None:
    """It shows a trace."""
    seen = _observe(engine, _network(engine.description).case("trace"))
    _require(seen.runs[0].trace, "`trace` is declared, but `Program.trace` gives no steps")


def _weights(engine: Engine) -> None:
    """A training step returns gradients, and moves the weights."""
    case = _training(engine.description)
    first, second = _observe(engine, case).runs
    _require_names(case.anchors, first.anchors)
    before, after = (first.weights or {}).get("w"), (second.weights or {}).get("w")
    if before is None or after is None:
        raise _Miswired("`Program.weights` lacks the trained initializer 'w'")
    _require(not np.array_equal(before, after), "`Program.weights` did not change with a step")


def _optimizer(engine: Engine) -> None:
    """New optimizer values take effect."""
    first, second = _observe(engine, _training(engine.description, then=SGD(lr=0))).runs
    same = np.array_equal((first.weights or {}).get("w", 0), (second.weights or {}).get("w", 0))
    _require(same, "the weights moved, though `set_optimizer` made the learning rate zero")


def _state(engine: Engine) -> None:
    """Loading a saved state undoes the steps since."""
    seen = _observe(engine, _training(engine.description))
    first, again = seen.runs[0].weights or {}, seen.repeat and seen.repeat.weights
    same = again and np.allclose(first.get("w", 0), again.get("w", 0), rtol=1e-4, atol=1e-6)
    _require(same, "the first step gave other weights after `load_state`; is `state` a copy?")


def _local_function(g: CaseBuilder, dtype: str) -> None:
    """It runs a model-local function."""
    body = g.subgraph()
    body.output(body.Relu(body.parameter("a", dtype, [2, 3])))
    g.output(g.function("Rectify", body)(g.input("x", dtype, [2, 3])))


def _new_sizes(g: CaseBuilder, dtype: str) -> None:
    """A symbolic size can change from run to run."""
    g.output(g.Relu(g.input("x", dtype, ["rows", 3])))
    for rows in (2, 5):
        g.run(sizes={"rows": rows})


def _fed_default(g: CaseBuilder, dtype: str) -> None:
    """A feed replaces an input's initializer."""
    g.const([1, 1, 1], dtype, name="default")
    g.output(g.Add(g.input("x", dtype, [3]), g.input("default", dtype, [3], [2, 3, 4])))


def _bfloat16(g: CaseBuilder, _: str) -> None:
    """A type that numpy lacks comes back as it went in."""
    g.output(g.Identity(g.input("x", "bfloat16", [3], [1, 2, 3])))


_OFTEN_LACKING: dict[Callable[[CaseBuilder, str], None], str] = {
    _local_function: "If the engine has no functions, set `inline_functions = True`.",
    _new_sizes: "If the engine fixes sizes, have `run` compile again for feeds of a new shape.",
    _fed_default: "If the engine takes every initializer to be a constant, have `run` raise "
    "`Unsupported` when one is fed.",
    _bfloat16: "Such arrays have the types of `ml_dtypes`. Convert them both ways, or list the "
    "types that the engine takes in `dtypes`.",
}
_PROBES: list[tuple[list[Capability], Callable[[Engine], None]]] = [
    ([], _declaration),
    ([Capability.ANCHORS], _anchors),
    ([Capability.PLAN_ORDER], _order),
    ([Capability.PLAN_ORIGINS], _origins),
    ([Capability.PLAN_BUFFERS], _buffers),
    ([Capability.TRACE], _trace),
    ([Capability.TRAINING], _weights),
    ([Capability.SET_OPTIMIZER], _optimizer),
    ([Capability.STATE, Capability.TRAINING], _state),
]
