"""One fault reads as one cause, and two as two."""

from types import SimpleNamespace

from graphcert import Description
from graphcert.cases import registry
from graphcert.judge.verdict import CaseResult, Outcome, Verdict, symptom_of
from graphcert.report.causes import causes_of
from graphcert.report.describe import traits_of
from graphcert.report.records import Judged


def case(name, traits, outcome="fail", symptom="wrong values", rule="VAL-1", message=""):
    check = "RightValues" if rule == "VAL-1" else "Structural"
    verdict = Verdict(check, rule, "values", Outcome(outcome), message, symptom)
    return Judged(CaseResult(f"area/{name}/plain", [verdict]), traits)


def grouped(*cases):
    passes = [case(f"fine{n}", ["Add", "Conv"], "pass") for n in range(20)]
    return {cause.title: len(cause.cases) for cause in causes_of([*cases, *passes])}


def test_wrong_values_are_split_by_trait_and_kept_apart_from_wrong_shapes():
    assert grouped(
        *(case(f"a{n}", ["Add", "Pad"]) for n in range(3)),
        *(case(f"b{n}", ["Add", "Erf"]) for n in range(2)),
        *(case(f"c{n}", ["Add", "Pad"], symptom="wrong shape") for n in range(2)),
    ) == {"wrong values: Pad": 3, "wrong values: Erf": 2, "wrong shape: Pad": 2}


def test_rules_are_joined_only_where_one_trait_explains_them():
    def breaking(trait):
        return [
            case(f"{rule}.{n}", ["Add", trait], symptom="written", rule=rule)
            for rule in ("INP-3", "VAL-2")
            for n in range(2)
        ]

    assert grouped(*breaking("Dropout")) == {"INP-3, VAL-2 broken: Dropout": 4}
    assert grouped(*breaking("Conv")) == {"INP-3 broken: written": 2, "VAL-2 broken: written": 2}


def test_errors_are_told_apart_by_where_they_were_raised_and_not_by_names():
    def raised(names, function):
        message = f'KeyError: ({names})\n  File "engine.py", line 3, in {function}'
        return case(function, [], "error", symptom_of(message), message=message)

    assert grouped(raised(["x_1"], "fold"), raised([], "fold"), raised(["x"], "fuse")) == {
        "error: KeyError: ([_]), in fold": 2,
        "error: KeyError: ([_]), in fuse": 1,
    }


def test_traits_name_the_form_of_an_op():
    (entry,) = registry.entries(["rewrites/training-batch-norm/usual-input-no_statistics"])
    traits = traits_of(entry.build(), SimpleNamespace(description=Description("plain")))
    assert "BatchNormalization(training_mode)" in traits
    assert "BatchNormalization of an unread result" in traits
