"""Each founding case passes on the reference, and fails once its pass is broken."""

import pytest

from graphcert.adapters.onnxruntime import OnnxRuntimeBackend
from graphcert.backends.engines import InProcessEngine
from graphcert.cases.registry import entries
from graphcert.judge.runner import Judge
from graphcert_ref import compiler
from graphcert_ref.backend import ReferenceBackend
from graphcert_ref.passes.base import Pass, Skip
from graphcert_ref.passes.duplicates import MergeDuplicates
from graphcert_ref.passes.inplace import Inplace
from graphcert_ref.passes.recompute import Recompute, cloning


def judged(backend, glob):
    judge = Judge(InProcessEngine(backend))
    return [judge.judge(entry.build()) for entry in entries([f"founding/{glob}"])]


def test_the_reference_passes_every_check():
    results = judged(ReferenceBackend(verify="1"), "*")
    assert {result.id.split("/")[1][:2] for result in results} == {f"f{n}" for n in range(1, 7)}
    assert {verdict.outcome for result in results for verdict in result.verdicts} == {"pass"}


def test_the_reruns_of_f1_are_counted_from_a_real_run():
    (result,) = judged(ReferenceBackend(), "f1*/small")
    (verdict,) = [verdict for verdict in result.verdicts if verdict.check == "RunTwice"]
    assert (verdict.basis, verdict.message) == ("measured", "16 runs")


def swapping(name, *replacements):
    """Runs these in place of the last pass of that name."""

    def edit(patch):
        usual = compiler.passes_for

        def passes_for(request):
            passes = usual(request)
            at = max(at for at, each in enumerate(passes) if each.name == name)
            new = [passes[at] if each is ... else each for each in replacements]
            return [*passes[:at], *new, *passes[at + 1 :]]

        patch.setattr(compiler, "passes_for", passes_for)

    return edit


class Edit(Pass):
    name = "edit"

    def __init__(self, change):
        self.change = change

    def run(self, module, log):
        self.change(module.main)


def lose_devices(graph):
    for node in graph.nodes:
        node.device = 0


def lose_names(graph):
    for node in graph.nodes:
        node.name = "inplace"


def hoist_transposes_of_weights(graph):
    graph.nodes.sort(key=lambda n: not (n.op.name == "Transpose" and n.inputs[0].kind == "weight"))


def update_at_once(graph):
    """Each update goes straight after its gradient, before the weight's other readers."""
    late = [n for n in graph.nodes if n.op.name == "Transpose" and n.inputs[0].name == "A"]
    (reader,) = late[0].output.readers
    (update,) = [n for n in graph.nodes if n.role == "update" and n.inputs[0].name == "A"]
    needed, pending = set(), [update]
    while pending:
        needed.add(node := pending.pop())
        pending += [value.producer for value in node.inputs if value.producer]
    assert reader not in needed
    graph.nodes.sort(key=lambda node: node not in needed)


def overwrite_regardless(graph):
    for node in graph.nodes:
        if node.op.name == "Scale":
            node.output.place = node.inputs[0].place


BREAKS = {
    "f1 ignored": ("f1*/small", swapping("recompute", Skip("recompute")), "REC-4"),
    "f1 reruns all": ("f1*/small", swapping("recompute", Recompute("standard")), "REC-4"),
    "f2 ignored": ("f2*", swapping("inplace", Inplace()), "INP-6"),
    "f3 ignored": ("f3*", swapping("inplace", Skip("inplace")), "INP-7"),
    "f3 devices": ("f3*", swapping("inplace", ..., Edit(lose_devices)), "INP-9"),
    "f3 names": ("f3*", swapping("inplace", ..., Edit(lose_names)), "INP-9"),
    "f4 no backward": ("f4-before*", swapping("autodiff", Skip("autodiff")), "REC-14"),
    "f4 ignored": ("f4-after*/no_pipelined", swapping("recompute", Skip("recompute")), "REC-2"),
    "f4 unpruned": ("f4-after*", lambda p: p.setattr(cloning, "prune", lambda _: None), "REC-14"),
    "f5 hoisted": ("f5*", swapping("schedule", ..., Edit(hoist_transposes_of_weights)), "SCH-9"),
    "f5 early update": ("f5*", swapping("schedule", ..., Edit(update_at_once)), "SCH-5"),
    "f6 ignored": ("f6*/outline-*", swapping("outline", Skip("outline")), "OUT-10"),
    "f6 merged first": ("f6*/outline-*", swapping("outline", MergeDuplicates(), ...), "OUT-10"),
    "f6 overwrites": (
        "f6*/*-inplace",
        swapping("inplace", ..., Edit(overwrite_regardless)),
        "OUT-1",
    ),
}


@pytest.mark.parametrize(("glob", "damage", "rule"), BREAKS.values(), ids=BREAKS)
def test_a_broken_pass_fails_its_case(monkeypatch, glob, damage, rule):
    damage(monkeypatch)
    results = judged(ReferenceBackend(), glob)
    assert results
    for result in results:
        assert (rule, "fail") in {(fault.rule, fault.outcome) for fault in result.faults}, result


def test_onnxruntime_gives_128_and_says_why_the_rest_is_unsupported():
    results = judged(OnnxRuntimeBackend(), "*")
    assert [r.outcome_of("values") for r in results if "/f6" in r.id] == ["pass"] * 4
    verdicts = [verdict for result in results for verdict in result.verdicts]
    assert {verdict.outcome for verdict in verdicts} == {"pass", "unsupported"}
    assert all(verdict.message for verdict in verdicts if verdict.outcome == "unsupported")
    assert {r.outcome for r in results if r.id[9:11] in ("f1", "f4", "f5")} == {"unsupported"}
