"""What the kit derives from a plan, beside slow and obvious ways to derive it."""

import json
import random
import re
from itertools import permutations
from pathlib import Path

import jsonschema
import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from small_plans import plan, step

from graphcert import Graph, Place, Plan, Value
from graphcert.analysis import optimum
from graphcert.analysis.facts import Facts
from graphcert.analysis.liveness import live_bytes, peak_bytes
from graphcert.analysis.optimum import Problem, SearchTooLarge, Task, least_peak
from graphcert.analysis.regions import region_in_buffer
from graphcert.analysis.verifier import flaws
from graphcert.cases.builder import CaseBuilder
from graphcert.interface.plan import PLAN_VERSION, json_schema
from graphcert.judge.observation import BackendError
from graphcert.suite.scheduling.tightness import CLOSED_FORMS

ROOT = Path(__file__).parents[2]
EVEN, ODD = ("a", 0, [2], [8]), ("a", 4, [2], [8])


def symptoms(a_plan):
    return {flaw.symptom for flaw in flaws(Facts(a_plan))}


def view(line):
    return step(line, kind="view")


def looped(trips, **places):
    body = Graph("body", [step("t = Relu a")], outputs=["t"])
    loop = step("y = Loop a", kind="loop", callees=["body"], trips=trips)
    return plan("a = Neg x", loop, graphs=[body], **places)


def called(*site):
    shared = Graph("f", [step("q = Add p p")])
    return plan(
        step("y = Call x", kind="call", callees=["f"], body=site), "z = Neg x", graphs=[shared]
    )


def halves(second):
    lines = ["a = Neg x", view("l = Slice a"), view("r = Slice a"), "t = Relu l", "y = Add t r"]
    return plan(*lines, l=EVEN, t=EVEN, r=second)


RESIDUAL = ("a = Neg x", "b = Relu a", "y = Add a b")
CHAIN = ("a = Neg x", "b = Relu a", "y = Exp b")
# Each symptom, a plan that has it, and the nearest plan that does not.
BROKEN = [
    ("read after overwrite", plan(*RESIDUAL, b="a"), plan(*RESIDUAL, y="a")),
    (
        "read after overwrite",
        plan(*RESIDUAL, arena={"a": 0, "b": 12}),
        plan(*RESIDUAL, arena={"a": 0, "b": 16}),
    ),
    ("read after overwrite", halves(("a", 8, [2], None)), halves(ODD)),
    (
        "read after overwrite",
        plan("a = Neg x", "b = Relu a", view("v = Reshape a"), "y = Add v b", b="a", v="a"),
        plan("a = Neg x", "b = Relu a", "v = Shape a", "y = Add v b", b="a"),
    ),
    ("result overwritten", plan("y = Neg x", "a = Relu y", a="y"), plan("y = Neg x", "a = Relu y")),
    ("result overwritten", looped(3, t="a"), looped(1, t="a")),
    (
        "weight overwritten",
        plan("y = Sub w x", y="w"),
        plan(step("y = Sub w x", "update"), y="w"),
    ),
    ("constant overwritten", plan(step("y = Sub c x", "update"), y="c"), plan("y = Sub c x")),
    (
        "results overlap",
        plan("a b = Split x", "y = Neg b", b="a"),
        plan("a b = Split x", "y = Neg b", a=EVEN, b=ODD),
    ),
    (
        "view outside its operands",
        plan("a = Neg x", view("y = Slice a"), a=EVEN, y=ODD),
        plan("a = Neg x", view("y = Slice a"), y=ODD),
    ),
    ("read before write", plan("y = Neg a", "a = Neg x"), plan("a = Neg x", "y = Neg a")),
    ("value never written", plan("y = Neg a"), plan("y = Neg x")),
    ("peak understated", plan(*RESIDUAL, peak=47), plan(*RESIDUAL, peak=48)),
    ("call differs from its callee", called(step("y = Mul x x")), called(step("y = Add x x"))),
    ("call differs from its callee", called(step("y = Add x w")), called(step("y = Add w w"))),
]


@pytest.mark.parametrize(("symptom", "broken", "sound"), BROKEN)
def test_the_verifier_tells_a_broken_plan_from_a_sound_one(symptom, broken, sound):
    assert (symptoms(broken), symptoms(sound)) == ({symptom}, set())


def test_the_verifier_agrees_with_running_the_plan():
    rng, verdicts = random.Random(0), []
    for _ in range(400):
        names, lines = ["x"], []
        for name in "abdey":
            lines.append(f"{name} = Add {rng.choice(names)} {rng.choice(names)}")
            names.append(name)
        offsets = {name: 8 * rng.randrange(14) for name in names}
        memory, sound = np.full(128, "?"), True
        memory[offsets["x"] :][:16] = "x"
        for each in map(step, lines):
            sound &= all((memory[offsets[name] :][:16] == name).all() for name in each.reads)
            memory[offsets[each.writes[0]] :][:16] = each.writes[0]
        verdicts.append(sound)
        assert sound == (not symptoms(plan(*lines, arena=offsets))), (lines, offsets)
    assert 50 < sum(verdicts) < 350


def test_overlap_and_containment_are_exact_for_any_strides():
    rng = random.Random(0)

    def draw():
        shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 3))]
        place = Place("b", 64 + rng.randrange(12), [rng.randint(-6, 9) for _ in shape])
        starts = [place.offset + np.dot(index, place.strides) for index in np.ndindex(*shape)]
        region = region_in_buffer(Value("float16", shape, place=place))
        return region, {start + byte for start in starts for byte in (0, 1)}

    for _ in range(2000):
        (a, ours), (b, theirs), (c, others) = draw(), draw(), draw()
        assert a.overlaps(b) == bool(ours & theirs)
        assert a.lies_within([b, c]) == (ours <= theirs | others)


@pytest.mark.parametrize(
    ("a_plan", "profile"),
    [
        (plan(*CHAIN), [32, 32, 32]),
        (plan(*CHAIN, b="a", y="a"), [32, 16, 16]),
        (plan("y = Neg w", "a = Neg w", "b = Neg x"), [32, 48, 48]),
        (plan("a = Neg w", step("b = Neg a", scratch_bytes=5), "d = Neg s"), [32, 53, 32]),
        (looped(3), [32, 48]),
    ],
)
def test_live_bytes(a_plan, profile):
    assert live_bytes(Facts(a_plan)) == profile


@pytest.mark.parametrize(
    ("a_plan", "cause"),
    [
        (replace(plan(*CHAIN), version=2), "version is 2"),
        (replace(plan(*CHAIN), graphs=[]), "no graph"),
        (replace(plan(*CHAIN), buffers={}), "not listed"),
        (replace(plan(*CHAIN), peak_bytes="many"), "peak_bytes"),
        (plan(*CHAIN, a=("a", 4, [4], None)), "spans bytes 4 to 20"),
        (plan(*CHAIN, a=("a", 0, [4], [4, 4])), "one stride"),
        (plan("y = Neg x", "y = Neg x"), "written twice"),
        (plan(step("y = Call x", kind="call", callees=["main"])), "runs itself"),
    ],
)
def test_a_malformed_plan_is_the_backends_error(a_plan, cause):
    with pytest.raises(BackendError, match=cause):
        Facts(a_plan)


def random_problem(rng, count):
    names, tasks = ["x", "w"], []
    for at in range(count):
        writes = [f"v{at}.{n}" for n in range(rng.choice([1, 1, 2]))]
        reads = rng.sample(names, rng.randint(0, 2))
        tasks.append(Task(str(at), frozenset(reads), frozenset(writes)))
        names += writes
    sizes = {name: rng.choice([1, 2, 3, 8, 20]) for name in names if name != "w"}
    return Problem(tasks, sizes, frozenset(rng.sample(names, 2)))


def peak_if_legal(problem, order):
    made = {name: at for at, task in enumerate(order) for name in task.writes}
    if any(made.get(name, -1) >= at for at, task in enumerate(order) for name in task.reads):
        return np.inf
    return max(
        sum(
            size
            for name, size in problem.sizes.items()
            if made.get(name, 0) <= at
            if name in problem.kept or any(name in t.reads | t.writes for t in order[at:])
        )
        for at in range(len(order))
    )


def test_the_least_peak_is_that_of_trying_every_order():
    rng = random.Random(0)
    for _ in range(100):
        problem = random_problem(rng, 6)
        peaks = [peak_if_legal(problem, order) for order in permutations(problem.tasks)]
        assert (least_peak(problem), problem.peak(problem.tasks)) == (min(peaks), peaks[0])


def test_a_search_that_grows_too_large_says_so(monkeypatch):
    monkeypatch.setattr(optimum, "MAX_STATES", 3)
    with pytest.raises(SearchTooLarge):
        least_peak(random_problem(random.Random(0), 12))


@pytest.mark.parametrize("form", CLOSED_FORMS)
@pytest.mark.parametrize("step_up", [0, 1])
def test_closed_forms_are_what_the_search_finds(form, step_up):
    build, _, least = CLOSED_FORMS[form]
    g, size = CaseBuilder(), (2 if form == "tree" else 6) + step_up
    build(g, size)
    assert least_peak(Problem.of_model(g.model(), map(str, g.outputs))) == 4 * least(size)


def test_a_value_inside_a_fused_step_costs_nothing():
    tasks = [Task(y, frozenset(x), frozenset(y)) for x, y in ("xa", "ab", "by")]
    problem = Problem(tasks, {"x": 1, "a": 50, "b": 2, "y": 3}, frozenset("y"))
    assert least_peak(problem.grouped({"a": 0, "b": 0, "y": 1})) == 5
    assert least_peak(problem.grouped({"a": 0, "b": 1, "y": 1})) == 53


def test_the_published_schema_is_current():
    published = (ROOT / f"docs/plan-{PLAN_VERSION}.schema.json").read_bytes()
    assert json.loads(published) == json.loads(json_schema())


def opened(text):
    jsonschema.validate(json.loads(text), json.loads(json_schema()))
    facts = Facts(msgspec.json.decode(text, type=Plan))
    assert (list(flaws(facts)), peak_bytes(facts)) == ([], facts.plan.peak_bytes)
    return facts


def test_the_stored_sample_opens():
    facts = opened((ROOT / "tests/samples/plan-v1.json").read_bytes())
    kinds = {each.kind for graph in facts.plan.graphs for each in graph.steps}
    assert kinds == {"compute", "view", "call", "fused", "branch", "loop"}


def test_the_example_in_the_manual_is_sound_and_in_place():
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/plan.md").read_text("utf-8"), re.S)
    facts = opened(text)
    assert list(map(facts.is_in_place, facts.steps)) == [False, True]
    with pytest.raises(jsonschema.ValidationError):
        opened(text.replace('"version": 1', '"version": 2'))
