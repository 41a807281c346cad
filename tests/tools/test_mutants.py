"""Every mutant applies and dies, and a kill means what it says."""

import pytest

from graphcert.backends.engines import EngineChoice
from graphcert.cases.registry import SMOKE, entries
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import Outcome
from graphcert_tools.cli import main
from graphcert_tools.mutants import catalogue
from graphcert_tools.mutants.catalogue import BrokenMutant, Mutant, mutant_named, mutants
from graphcert_tools.mutants.hunt import Scope, Trial, built, hunt, known_killers
from graphcert_tools.mutants.slips import slip
from graphcert_tools.mutants.wrapping import reference, wrapper

PROTECTION = "passes.inplace:_Rewrite._protection"
ONE_CASE = "founding/f6-repeated-slices"


@pytest.fixture
def own_catalogue(monkeypatch):
    """Mutants that a test registers go here, and not among the real ones."""
    registered = {}
    monkeypatch.setattr(catalogue, "_registered", registered)
    monkeypatch.setattr(catalogue, "_all", lambda: registered)


@pytest.mark.parametrize("mutant", mutants(), ids=lambda mutant: mutant.name)
def test_each_mutant_applies_and_dies(mutant):
    assert hunt(mutant, Scope()), mutant.summary


def test_the_smoke_cases_exist_and_hold_nearly_all_the_killers():
    listed = SMOKE.read_text().splitlines()[1:]
    assert [entry.id for entry in entries(smoke=True)] == listed, (
        "run: python -m graphcert_tools.suite_data smoke"
    )
    assert sum(case in listed for case in known_killers().values()) >= 0.9 * len(mutants())


@pytest.mark.parametrize("name", ["inplace/anchor-overwritten", "patterns/conv-mul-any-axis"])
def test_a_mutant_is_a_backend_of_any_command(name):
    mutant, case = mutant_named(name), built(known_killers()[name])
    for sound, outcome in ((False, Outcome.FAIL), (True, Outcome.PASS)):
        choice = mutant.choice(sound)
        with EngineChoice(choice.spec, choice.options, in_process=sound).open() as engine:
            assert Judge(engine).judge(case).outcome is outcome


def test_a_slip_leaves_the_reference_as_it_was():
    trial = Trial(mutant_named("inplace/anchor-overwritten"))
    case = built(known_killers()["inplace/anchor-overwritten"])
    assert trial.faulty.judge(case).faults
    assert not trial.sound.judge(case).faults


@pytest.mark.parametrize(
    ("target", "old", "new", "why"),
    [
        (PROTECTION, "words that are not there", "", "occurs 0 times"),
        (PROTECTION, "value", "", r"occurs \d\d times"),
        (f"{PROTECTION}_gone", "return None", "", "no attribute"),
        (PROTECTION, "return None", "return misspelt", "does not define misspelt"),
    ],
)
def test_a_slip_whose_target_has_moved_is_an_error(own_catalogue, target, old, new, why):
    slip("inplace/moved", "", target, old, new)
    with pytest.raises(BrokenMutant, match=why):
        mutant_named("inplace/moved").changed_lines()
    assert main(["mutants", "--list"]) == 2


def test_a_backend_that_always_raises_is_no_mutant(own_catalogue):
    wrapper("inplace/dead")(lambda base, model, request: 1 / 0)
    with pytest.raises(BrokenMutant, match="passes none"):
        hunt(mutant_named("inplace/dead"), Scope((ONE_CASE,)))


def test_a_case_that_the_sound_base_fails_too_kills_nothing(own_catalogue):
    def ignoring(model, request):
        return reference(model, request.replace(outline=False))

    for name, base in (("outlining/sound-base", reference), ("outlining/faulty-base", ignoring)):
        catalogue.register(Mutant(name, "", ignoring, base, on_reference=True))
    assert hunt(mutant_named("outlining/sound-base"), Scope((ONE_CASE,)))
    assert hunt(mutant_named("outlining/faulty-base"), Scope((ONE_CASE,))) is None


def test_the_command_names_killers_and_survivors(capsys):
    names = ["inplace/off-ignored", "scheduling/ties-ignored"]
    assert main(["mutants", *names, "--jobs=2"]) == 0
    first, second, total = capsys.readouterr().out.splitlines()
    assert first.split()[:3] == [names[0], "core", "INP-6"]
    assert second.split()[:2] == [names[1], "exact"]
    assert total.startswith("2 of 2 mutants killed")
    assert main(["mutants", names[0], "--case=gradients/if"]) == 1
    assert "SURVIVED" in capsys.readouterr().out


def test_the_fuzzer_stops_at_its_kills_or_its_time_limit(capsys):
    words = ["mutants", "allocation/output-freed", "patterns/same-shape-transpose", "--jobs=1"]
    assert main([*words, "--fuzz"]) == 0
    assert capsys.readouterr().out.count("fuzz/seed0/") == 2
    assert main([*words, "--fuzz", "--seconds=1e-9"]) == 1


@pytest.mark.parametrize("words", [["inplce"], ["--case=nowhere"], ["--fuzz", "--smoke"]])
def test_bad_usage_exits_2(words):
    assert main(["mutants", *words]) == 2
