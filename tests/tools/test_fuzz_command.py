"""Random graphs are valid and repeatable, and a campaign finds, groups and saves faults."""

from itertools import islice

import pytest
from planted_faults import TwoFaults

from graphcert import fixtures
from graphcert.backends.engines import InProcessEngine, open_engine
from graphcert.interface import BadInput, Capability, Description, Request
from graphcert.interface.models import check_model
from graphcert.judge.fitting import fit
from graphcert.judge.runner import Judge
from graphcert.models import all_nodes, default_opset
from graphcert.oracle.cache import digest
from graphcert_tools.cli import main
from graphcert_tools.fuzz.generate import generate
from graphcert_tools.fuzz.hunter import Hunter, Tally
from graphcert_tools.fuzz.recipes import recipe_stream
from graphcert_tools.fuzz.screen import judge_quickly

PLAIN = Description("plain")
ABLE = Description("able", capabilities=frozenset(Capability), passes=("a", "b"))


def specimens(backend, count, seed=0, start=0):
    recipes = recipe_stream(backend, seed, start=start)
    return [generate(recipe, backend) for recipe in islice(recipes, count)]


def marks(*arguments, **options):
    cases = [specimen.case for specimen in specimens(ABLE, *arguments, **options)]
    return [digest(c.model.SerializeToString(), c.request, c.runs) for c in cases]


def test_graphs_are_valid_and_varied():
    drawn = specimens(ABLE, 500)
    cases = [specimen.case for specimen in drawn]
    for case in cases:
        check_model(case.model)
    ops = {node.op_type for case in cases for node in all_nodes(case.model)}
    assert ops >= {"If", "Loop", "Scan", "Conv", "Slice", "Concat", "LayerNormalization"}
    assert any(case.model.functions for case in cases)
    assert any(specimen.planted for specimen in drawn)
    assert 8 <= sum(len(case.model.graph.node) for case in cases) / len(cases) <= 14
    asked = {
        field
        for case in cases
        for field in Request.__struct_fields__
        if getattr(case.request, field) != getattr(Request(), field)
    }
    assert asked >= {"optimizer", "accumulation", "recompute", "hints", "ordering", "pipeline"}


def test_no_case_of_the_suite_is_dealt_twice_before_the_others():
    sources = [specimen.planted.id for specimen in specimens(ABLE, 300) if specimen.planted]
    assert len(set(sources)) == len(sources) > 100
    assert {source.partition("/")[0] for source in sources} >= {"rewrites", "inplace", "training"}


def test_a_seed_repeats_from_any_start():
    first = marks(30, seed=5)
    assert len(set(first)) == 30
    assert marks(10, seed=5, start=20) == first[20:]
    assert not set(marks(30, seed=6)) & set(first)


def test_it_asks_only_for_what_the_backend_declares():
    narrow = Description("narrow", opsets=(13, 14), dtypes=frozenset({"float32", "int64", "bool"}))
    for specimen in specimens(narrow, 200):
        case = specimen.case
        assert default_opset(case.model) in (13, 14)
        assert case.request.replace(input_shapes={}, anchors=None, seed=0) == Request()
        fit(case, narrow)
    with pytest.raises(BadInput, match="takes none"):
        specimens(Description("old", opsets=(1, 6)), 1)


def test_the_reference_passes():
    with open_engine("reference", in_process=True) as engine:
        hunter, tally = Hunter(engine), Tally()
        for recipe in islice(recipe_stream(engine.description, 0), 120):
            assert hunter.fault_in(recipe, tally) is None
    assert tally.passed >= 115


def test_the_quick_judgement_finds_the_same_faults_as_the_whole_oracle():
    engine = InProcessEngine(TwoFaults())
    cases = [specimen.case for specimen in specimens(PLAIN, 120)]
    faults = [Judge(engine, cache=False).judge(case).faults for case in cases]
    assert any(faults)
    assert [judge_quickly(engine, case).faults for case in cases] == faults


def fuzz(backend, out, graphs):
    return main(["fuzz", f"--backend={backend}", f"--graphs={graphs}", f"--out={out}", "--jobs=1"])


def test_sightings_of_one_fault_make_one_finding(tmp_path, capsys):
    assert fuzz("optimizer:planted_faults:drop_every_abs", tmp_path, 150) == 1
    cases = [entry.build() for entry in fixtures.entries(tmp_path)]
    graphs = [[node.op_type for node in case.model.graph.node] for case in cases]
    assert graphs.count(["Abs"]) == 1
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "  Abs-" in line][:1]
    assert int(line.split()[0]) > 1


def test_a_crash_is_a_finding_and_the_run_goes_on(tmp_path, capsys):
    assert fuzz("optimizer:planted_faults:die_on_the_eighth_model", tmp_path, 12) == 1
    said = capsys.readouterr().out
    assert "crash with" in said
    assert "12 drawn" in said
