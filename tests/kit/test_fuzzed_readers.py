"""Sound documents with a few parts changed: our readers give a result or one of our errors."""

import json
import shutil
from contextlib import suppress
from copy import deepcopy
from functools import cache
from io import BytesIO

import msgspec
import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_text import floats, model
from sample_results import judged
from troubled_backends import ROOT

import graphcert_ref
from graphcert import SGD, BadInput, Description, Hint, Ordering, Request, Unsupported
from graphcert.backends.engines import InProcessEngine
from graphcert.cases.registry import entries
from graphcert.expectations.file import parse
from graphcert.expectations.update import updated
from graphcert.fixtures import read_case
from graphcert.judge.explain import explain
from graphcert.judge.runner import Judge
from graphcert.report import describe, stream, terminal
from graphcert.report.records import Judged
from graphcert.worker import messages, wire
from graphcert.worker.driver import Driver
from graphcert.worker.host import Host
from graphcert_ref.backend import ReferenceBackend
from graphcert_tools.report.pages import Pages

SAMPLES = ROOT / "tests/samples"
ODD = [None, True, 0, 1, -1, 3, 2**31, 2**63 - 1, 10**30, 0.5, -1e308, "", "*", "é\n", [], {}]
AREAS = ["inplace", "outlining", "recompute", "training", "scheduling", "gradients", "state"]
BACKEND = ReferenceBackend()
ENGINE = InProcessEngine(BACKEND)


def fuzzed(examples):
    chosen = settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    return lambda test: chosen(given(rng=st.randoms(use_true_random=True))(test))


def slots(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from slots(tree[key])


def changed(document, rng):
    """Most changes keep a part's type, so that they get past the schema."""
    document = deepcopy(document)
    for _ in range(rng.randint(1, 2)):
        if not (places := list(slots(document))):
            break
        owner, key = rng.choice(places)
        alike = [o[k] for o, k in places if type(o[k]) is type(owner[key])]
        odd = [value for value in ODD if type(value) is type(owner[key])]
        choices = rng.choice([alike, alike, odd, odd, ODD, []])
        if choices:
            owner[key] = deepcopy(rng.choice(choices))
        else:
            del owner[key]
    return document


@cache
def cases():
    """One case for each kind of check, so that each sees odd replies."""
    by_check = {}
    families = {entry.id.rpartition("/")[0]: entry for entry in entries(AREAS)}
    for case in (entry.build() for entry in families.values() if "measured" not in entry.id):
        if len(case.model.graph.node) <= 12 and case.model.ByteSize() < 20_000:
            for check in case.checks:
                by_check.setdefault(type(check), case)
    return list({case.id: case for case in by_check.values()}.values())


class Garbling:
    """The reference, with one kind of its replies changed on the wire."""

    description = ENGINE.description

    def __init__(self, kind, rng=None):
        self.kind, self.rng = kind, rng

    def observe(self, job):
        host = Host(BACKEND)
        return Driver(
            job, self.description, lambda order: self.garble(host.answer(order))
        ).observe()

    def garble(self, reply):
        if not isinstance(reply, self.kind):
            return reply
        sent = BytesIO(wire.encode(reply))
        magic, header_size, data_size = wire.PREFIX.unpack(sent.read(wire.PREFIX.size))
        header = json.dumps(changed(json.loads(sent.read(header_size)), self.rng)).encode()
        garbled = BytesIO(wire.PREFIX.pack(magic, len(header), data_size) + header + sent.read())
        return wire.Reader(messages.Reply, garbled.read).next()


def report_of(case, engine):
    result = Judge(engine).judge(case)
    detail = describe.detail_of(case, "rerun", describe.plan_of(case, engine))
    started = stream.read_report(SAMPLES / "report-v1.jsonl").started
    return stream.assemble(started, [Judged(result, ["trait"], detail=detail)])


@pytest.mark.parametrize("kind", [messages.Planned, messages.Ran])
@fuzzed(100)
def test_odd_plans_and_results_get_a_verdict_and_a_page(kind, rng):
    case = rng.choice(cases())
    report = report_of(case, Garbling(kind, rng))
    assert case.id in explain(report.cases[case.id].result)
    assert stream.encode(report.cases[case.id])
    assert "</html>" in Pages([report]).html()


@pytest.mark.parametrize(
    "value", [None, [np.ones(1)], {1: np.ones(1)}, np.array(["a"], object), np.ones((0, 2**40))]
)
def test_results_of_the_wrong_kind_fail(value):
    class Replacing(Garbling):
        def garble(self, reply):
            if not isinstance(reply, self.kind):
                return reply
            anchors = messages.Values(dict.fromkeys(reply.anchors.by_name, value))
            return msgspec.structs.replace(reply, anchors=anchors)

    for case in cases():
        result = Judge(Replacing(messages.Ran)).judge(case)
        if case.anchors:
            assert result.outcome_of("values") != "pass", case.id


def test_a_misspelt_type_in_a_description():
    with pytest.raises(BadInput, match="did you mean 'float16'"):
        Description("mine", precision="flaot16")
    with pytest.raises(BadInput, match="unknown dtype 'f32'"):
        Description("mine", dtypes=frozenset(["f32"]))


@cache
def report_lines():
    lines = (SAMPLES / "report-v1.jsonl").read_bytes().splitlines()
    (case,) = report_of(entries(["founding/*inplace*"])[0].build(), ENGINE).cases.values()
    lines = list(map(json.loads, [*lines[:-1], stream.encode(case), lines[-1]]))
    lines[0]["shard"] = {"index": 1, "count": 2}
    lines[-2]["result"]["verdicts"][0] |= {"outcome": "fail", "score": 1.5}
    return lines


@fuzzed(200)
def test_reports(tmp_path_factory, rng):
    path = tmp_path_factory.getbasetemp() / "fuzzed.jsonl"
    path.write_text("".join(f"{json.dumps(line)}\n" for line in changed(report_lines(), rng)))
    with suppress(BadInput):
        reports = stream.merge_shards(map(stream.read_report, [SAMPLES / "report-v1.jsonl", path]))
        assert all(list(terminal.summary(report)) for report in reports)
        assert "</html>" in Pages(reports).html() and Pages(reports).markdown()


@fuzzed(150)
def test_case_files(tmp_path_factory, rng):
    folder = tmp_path_factory.getbasetemp() / "fuzzed-fixture"
    shutil.copytree(SAMPLES / "fixture-v1", folder, dirs_exist_ok=True)
    record = json.loads((folder / "case.json").read_text())
    (folder / "case.json").write_text(json.dumps(changed(record, rng)))
    with suppress(BadInput):
        assert explain(Judge(ENGINE, cache=False).judge(read_case(folder)))


@fuzzed(100)
def test_expectations(rng):
    document = tomlkit.parse((SAMPLES / "expectations-v1.toml").read_text("utf-8")).unwrap()
    try:
        text = tomlkit.dumps(changed(document, rng))
    except (TypeError, ValueError):  # TOML has no null
        return
    with suppress(BadInput):
        parse(text)
        new = updated(text, {"a/b/c": judged("a/b/c", "crash")}, ["a/b/c", "onnx/exp/plain"])
        assert "crash" in parse(new).expected("a/b/c").outcomes


NETWORK = model(
    """g (float[N,3] x) => (float loss) {
        a = MatMul(x, w) b = Dropout(a, half, on) c = MatMul(b, v) d = Tanh(c)
        loss = ReduceSum<keepdims = 0>(d) }""",
    w=floats(3, 3),
    v=floats(3, 2),
    half=floats(1)[0] * 0 + 0.5,
    on=True,
)
REQUEST = Request(
    anchors=["loss", "grad:w", "v"],
    returns={"loss": 2, "v": "final"},
    loss="loss",
    optimizer=SGD(0.1, momentum=0.5, per_weight={"w": {"lr": 0.2}}),
    trainable=["w", "v"],
    input_shapes={"x": [2, 3]},
    batches_per_step=2,
    accumulation=3,
    seed=1,
    recompute="manual",
    memory_budget=10_000,
    outline_threshold=0.5,
    patterns=["SumToAdd"],
    merge_updates="all",
    merge_threshold=100,
    devices=2,
    pipeline=False,
    hints={
        "b": Hint(recompute="recompute", schedule_priority=1.0, outline_tag="t"),
        "d": Hint(inplace_priority=2.0, inplace_operand=0, exclude_patterns=["PadSum"]),
    },
    ordering=[Ordering(before="a", after="d", tied=True)],
    disabled_passes=["tile"],
)


def test_the_request_to_fuzz_is_sound():
    assert graphcert_ref.compile(NETWORK, REQUEST).run({"x": floats(2, 3, 2, 3)})["loss"].size


@fuzzed(200)
def test_requests(rng):
    text = json.dumps(changed(json.loads(msgspec.json.encode(REQUEST)), rng))
    with suppress(BadInput, Unsupported, msgspec.ValidationError):
        request = msgspec.json.decode(text, type=Request)
        program = graphcert_ref.compile(NETWORK, request)
        assert set(program.run({"x": floats(2, 3, 2, 3)})) == set(program.plan().anchors)
