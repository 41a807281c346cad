"""Judges random graphs on one engine, and sorts the failures into findings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from graphcert.backends.engines import EngineChoice
from graphcert.cases.case import Case
from graphcert.fixtures.writing import Files
from graphcert.interface.models import check_model
from graphcert.judge.observation import Engine
from graphcert.judge.runner import Judge
from graphcert.judge.verdict import CaseResult, Outcome, symptom_of
from graphcert.models import all_nodes, may_be_random
from graphcert_tools.fuzz.budgets import with_another_budget
from graphcert_tools.fuzz.generate import Specimen, generate
from graphcert_tools.fuzz.recipes import Recipe
from graphcert_tools.fuzz.screen import judge_quickly
from graphcert_tools.reduce import writeup
from graphcert_tools.reduce.failure import Failure, Remedy, cures, with_answers
from graphcert_tools.reduce.search import reduce


@dataclass(frozen=True)
class Finding:
    """One fault, as its reduced case shows it."""

    name: str
    text: str
    failure: Failure
    cure: Sequence[Remedy]
    traits: frozenset[str]

    def may_explain(self, failure: Failure, traits: frozenset[str]) -> bool:
        """An error's message says enough. "Wrong values" does not, so the ops must match too."""
        return failure == self.failure and (
            failure.outcome is Outcome.ERROR or self.traits <= traits
        )

    def is_like(self, other: "Finding") -> bool:
        return list(self.cure) == list(other.cure) and self.may_explain(other.failure, other.traits)


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    invalid: int = 0
    nodes: int = 0
    unjudged: Counter[str] = field(default_factory=Counter)
    """By reason: the backend lacks something, or the oracle has no sure answer."""
    sightings: Counter[str] = field(default_factory=Counter)
    """By the name of the finding."""

    @property
    def judged(self) -> int:
        return self.passed + self.failed

    @property
    def drawn(self) -> int:
        return self.judged + self.invalid + self.unjudged.total()

    def add(self, other: "Tally") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def traits_of(case: Case, with_links: bool = True) -> frozenset[str]:
    """Its ops, and which feed which."""
    nodes = [node for node in all_nodes(case.model) if node.op_type != "Constant"]
    makers = {name: node.op_type for node in nodes for name in node.output if with_links and name}
    links = [f"{makers[n]}>{node.op_type}" for node in nodes for n in node.input if n in makers]
    return frozenset([*(node.op_type for node in nodes), *links])


class Hunter:
    def __init__(self, engine: Engine) -> None:
        self._judge = Judge(engine, cache=False)
        self._backend = engine.description

    def fault_in(self, recipe: Recipe, tally: Tally) -> tuple[Specimen, CaseResult] | None:
        """Judge one graph and count it. A fault counts only if the oracle vouches for the graph."""
        try:
            specimen = generate(recipe, self._backend)
            check_model(specimen.case.model)
        except Exception:  # a slip of the generator's must not end a long run
            tally.invalid += 1
            return None
        case = specimen.case
        tally.nodes += len(case.model.graph.node)
        result = judge_quickly(self._judge.engine, case)
        for _ in range(2):
            if retry := with_another_budget(case, result, self._backend):
                case, result = retry, judge_quickly(self._judge.engine, retry)
        if not result.faults and result.outcome_of("values") is Outcome.PASS:
            tally.passed += 1
        elif not result.faults:
            values = next(v for v in result.verdicts if v.part == "values" and v.outcome != "pass")
            tally.unjudged[_reason(values.message)] += 1
        elif not may_be_random(case.model) and with_answers(case, self._judge) is None:
            tally.unjudged["the oracle has no sure answer"] += 1
        else:
            tally.failed += 1
            return replace(specimen, case=case), result
        return None

    def known_as(self, case: Case, result: CaseResult, known: Iterable[Finding]) -> Finding | None:
        failure, traits = Failure.all_in(result)[0], traits_of(case)
        for finding in known:
            if finding.may_explain(failure, traits) and (
                not finding.cure or cures(self._judge, case, failure, finding.cure)
            ):
                return finding
        return None

    def investigate(
        self, specimen: Specimen, result: CaseResult, choice: EngineChoice, seconds: float
    ) -> tuple[Finding, Files]:
        reduction = reduce(self._judge, specimen.case, result, seconds)
        text = f"{writeup.headline(reduction)}. {writeup.cure_text(reduction)}"
        planted = specimen.planted
        faults = self._judge.judge(planted).faults if planted else []
        if planted and any(fault.symptom == reduction.failure.symptom for fault in faults):
            text += f" The suite shows it too, in {planted.id}."
        traits = traits_of(reduction.case, with_links=not reduction.cure)
        name = writeup.folder_name(reduction)
        files = writeup.write_up(reduction, specimen.case.id, choice, self._backend)
        return Finding(name, text, reduction.failure, reduction.cure, traits), files


def _reason(message: str) -> str:
    return (
        "the oracle's two sources disagree"
        if message.startswith("disputed")
        else symptom_of(message)
    )
