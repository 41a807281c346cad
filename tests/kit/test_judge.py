"""How the judge fits a case to a backend, and what it makes of what it sees."""

from dataclasses import replace

import numpy as np
import pytest

from graphcert import BadInput, Capability, Description, Hint, Request, Unsupported, oracle
from graphcert.backends.engines import InProcessEngine
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Answer, Expected
from graphcert.cases.registry import entries
from graphcert.checks.values import Equals, Latitude, Refused, RightValues
from graphcert.judge.explain import explain
from graphcert.judge.fitting import drop_undeclared, fit
from graphcert.judge.observation import BackendError, Crash, Observation, RunResult, Timeout
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import symptom_of
from graphcert_ref.backend import ReferenceBackend

RIGHT = RunResult({"y": np.array([0, 2], np.float32)})
WRONG = RunResult({"y": np.array([-1, 2], np.float32)})


class Scripted:
    def __init__(self, reply, *capabilities):
        self.description = Description("scripted", capabilities=frozenset(capabilities))
        self.reply, self.jobs = reply, []

    def observe(self, job):
        self.jobs.append(job)
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


def relu(*checks, **fields):
    g = CaseBuilder()
    g.output(g.Relu(g.Identity(g.input("x", "float32", [2], [-1, 2]), out="inner"), out="y"))
    g.ask(**fields)
    g.check(*checks)
    return g.case("test/relu/plain")


def judged(reply, case=None, *capabilities):
    return Judge(Scripted(reply, *capabilities), cache=False).judge(case or relu())


@pytest.mark.parametrize(
    ("reply", "outcome", "rules"),
    [
        (Observation([RIGHT], repeat=RIGHT), "pass", []),
        (Observation([WRONG], repeat=WRONG), "fail", ["VAL-1"]),
        (Observation([RunResult({})]), "fail", ["VAL-1"]),
        (Observation([RunResult({"y": np.array([0.0, 2.0])})]), "fail", ["VAL-1"]),
        (Observation([RIGHT], changed_feeds=["x"]), "fail", ["VAL-2"]),
        (Observation([RIGHT], changed_results=["y"]), "fail", ["VAL-3"]),
        (Observation([RIGHT], repeat=WRONG), "fail", ["VAL-4"]),
        (BadInput("no"), "error", ["VAL-5"]),
        (BackendError("oops"), "error", ["VAL-5"]),
        (Crash("signal 11"), "crash", ["VAL-5"]),
        (Timeout("too slow"), "timeout", ["VAL-5"]),
        (Unsupported("no Relu"), "unsupported", []),
    ],
)
def test_outcomes(reply, outcome, rules):
    result = judged(reply)
    assert (result.outcome, [fault.rule for fault in result.faults]) == (outcome, rules)


def test_a_failure_gives_the_rule_the_place_and_the_distance():
    text = explain(judged(Observation([WRONG])))
    for part in ("test/relu/plain", "VAL-1 (core): Every anchor", "0.0 at [0]", "off by 1"):
        assert part in text


def test_a_check_that_needed_a_dropped_switch_is_unsupported_and_so_is_its_part():
    case = relu(Equals("VAL-1", "y", [0, 2], needs=(Capability.INPLACE,)), inplace=True)
    assert judged(Observation([RIGHT]), case).outcome == "unsupported"
    assert judged(Observation([RIGHT]), case, Capability.INPLACE).outcome == "pass"


def test_cases_that_become_equal_run_once(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCERT_CACHE", str(tmp_path))
    engine = Scripted(Observation([RIGHT]))
    judge = Judge(engine)
    outcomes = [judge.judge(relu(inplace=switch)).outcome for switch in (True, False)]
    assert (outcomes, len(engine.jobs)) == (["pass", "pass"], 1)


def test_a_refusal_must_happen_and_name_its_cause():
    case = replace(relu(), checks=[Refused("VAL-5", mentions="ghost")])
    assert judged(BadInput("unknown anchor 'ghost'"), case).outcome == "pass"
    assert judged(BadInput("bad"), case).outcome == "fail"
    assert judged(Observation([RIGHT]), case).outcome == "fail"


def test_fields_that_change_the_result_never_reach_a_backend_that_lacks_them():
    with pytest.raises(Unsupported, match="batches"):
        fit(relu(batches_per_step=2), Description("plain"))
    job = fit(relu(anchors=["inner"]), Description("plain"))
    assert job.request == Request()
    assert [output.name for output in job.model.graph.output] == ["inner"]


def test_only_declared_switches_and_hints_are_kept():
    request = Request(
        inplace=True, outline=True, recompute="all", hints={"a": Hint(device=1, stage=1)}
    )
    declared = frozenset({Capability.INPLACE, Capability.DEVICES, Capability.RECOMPUTE_MANUAL})
    assert drop_undeclared(request, declared) == Request(inplace=True, hints={"a": Hint(device=1)})


def test_errors_that_differ_in_names_and_sizes_have_one_symptom():
    assert symptom_of("node Mul_3 ('a'): shape {3,4}") == symptom_of("node Add_12 ('b'): shape {5}")
    assert symptom_of("bad shape") != symptom_of("bad type")


@pytest.mark.parametrize(
    ("result", "latitude", "outcome"),
    [
        (RIGHT, Latitude("why", room=1), "pass"),
        (WRONG, Latitude("why", room=1), "unsupported"),
        (WRONG, Latitude("why", room=0.5), "fail"),
        (WRONG, Latitude("why", open_elements=[0]), "unsupported"),
        (WRONG, Latitude("why", open_elements=[1]), "fail"),
    ],
)
def test_a_result_that_needs_latitude_is_neither_a_pass_nor_a_failure(result, latitude, outcome):
    case = replace(relu(), checks=[RightValues("VAL-1", latitude)])
    assert judged(Observation([result], repeat=result), case).outcome == outcome


def test_a_valid_plan_does_not_make_a_pass_of_disputed_values():
    (entry,) = entries(["onnx/dft/dft_inverse"])
    result = Judge(InProcessEngine(ReferenceBackend()), cache=False).judge(entry.build())
    assert result.outcome == "unsupported"


def stating(anchors):
    case = relu()
    return replace(case, runs=[replace(case.runs[0], answer=Answer(anchors, {}))])


@pytest.mark.parametrize(
    ("anchors", "result"),
    [
        ({"y": Expected(RIGHT.anchors["y"], np.inf)}, WRONG),
        (
            {"y": Expected([RIGHT.anchors["y"]], [np.full(2, np.inf)])},
            RunResult({"y": [WRONG.anchors["y"]]}),
        ),
        ({"inner": Expected(np.array([-1, 2], np.float32))}, WRONG),
    ],
    ids=["tensor", "sequence", "another value"],
)
def test_an_answer_that_binds_no_element_gives_no_pass(anchors, result):
    assert judged(Observation([result]), stating(anchors)).outcome == "unsupported"


@pytest.mark.parametrize(
    ("precision", "factor", "outcome"),
    [(None, 1, "fail"), ("float16", 1, "pass"), ("float16", 1.05, "fail")],
)
def test_a_stated_answer_allows_for_the_declared_precision(precision, factor, outcome):
    g = CaseBuilder()
    g.output(g.Exp(g.input("x", "float32", [16]), out="y"))
    case = g.case("test/exp/plain")
    (run,), (answer,) = case.runs, oracle.answers(case, cache=False).answers
    in_half = factor * np.exp(run.feeds["x"].astype(np.float16)).astype(np.float32)
    engine = Scripted(Observation([RunResult({"y": in_half})]))
    engine.description = Description("scripted", precision=precision)
    stored = replace(case, runs=[replace(run, answer=answer)])
    assert Judge(engine, cache=False).judge(stored).outcome == outcome
