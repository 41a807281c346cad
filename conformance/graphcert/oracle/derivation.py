"""Derives a case's expected values, and has onnxruntime confirm them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphcert.cases.case import Answer, Case, Expected
from graphcert.interface import GraphcertError, Unsupported
from graphcert.oracle.difference import difference
from graphcert.oracle.result import OracleResult
from graphcert.oracle.rounding import Sample
from graphcert.oracle.simulation import Masks, Played, Simulation, micro_batches
from graphcert.oracle.tolerance import expectation
from graphcert.oracle.witness import forward_values

_PAIRS = 3


def derive(case: Case, precision: str | None = None, masks: Masks = ()) -> OracleResult:
    with np.errstate(all="ignore"):
        try:
            simulation = Simulation(case, masks)
            exact = simulation.play(Sample())
            narrowest = None if precision is None else np.dtype(precision)
            perturbed = [
                simulation.play(Sample(side, seed, narrowest))
                for seed in range(_PAIRS)
                for side in (1, -1)
            ]
            doubt = simulation.gradient_doubt()
        except GraphcertError:
            raise
        except Exception as error:  # onnx.reference may raise anything
            said = f"{type(error).__name__}: {str(error)[:300]}"
            reason = ", ".join([said, *getattr(error, "__notes__", ())])
            raise Unsupported(f"the oracle cannot evaluate this model ({reason})") from error
        answers = _answers(case, exact, perturbed)
        if masks:
            return OracleResult(answers, "float64 alone, given the backend's masks", doubt)
        try:
            dispute = _dispute(case, simulation.forward_names, exact, perturbed, answers)
        except Unsupported as lack:
            return OracleResult(answers, f"float64 alone ({lack})", doubt)
    if dispute and case.settled:
        return OracleResult(answers, f"float64 against onnxruntime: {case.settled}", doubt)
    return OracleResult(answers, "onnxruntime and float64", dispute or doubt)


def strict_answers(case: Case) -> list[Answer]:
    """Cheap and unconfirmed, with the tolerance that the first perturbation alone earns.

    They can pass a result, but only `derive` can fail one.
    """
    with np.errstate(all="ignore"):
        simulation = Simulation(case)
        return _answers(case, simulation.play(Sample()), [simulation.play(Sample(side=1))])


def _expectations(
    exact: Mapping[str, Any], perturbed: Sequence[Mapping[str, Any]], updates: Mapping[str, int]
) -> dict[str, Expected]:
    return {
        name: expectation(value, [other[name] for other in perturbed], updates.get(name))
        for name, value in exact.items()
    }


def _answers(case: Case, exact: Played, perturbed: Sequence[Played]) -> list[Answer]:
    answers = []
    for run, (anchors, weights) in enumerate(zip(exact.anchors, exact.weights, strict=True)):
        updates = dict.fromkeys(weights, (run + 1) * case.request.batches_per_step)
        answers.append(
            Answer(
                _expectations(anchors, [other.anchors[run] for other in perturbed], {}),
                _expectations(weights, [other.weights[run] for other in perturbed], updates),
            )
        )
    return answers


def _dispute(
    case: Case, names: list[str], exact: Played, perturbed: list[Played], answers: list[Answer]
) -> str:
    """Training moves the weights, so then only the first micro-batch can be compared."""
    request = case.request
    batches = [feeds for run in case.runs for feeds in micro_batches(request, run)]
    if request.optimizer is not None:
        batches = batches[:1]
    if not names:
        raise Unsupported("the model computes none of the anchors")
    try:
        witnessed = list(forward_values(case.model, names, batches))
    except Unsupported:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        return f"onnxruntime rejects the model: {str(error)[:300]}"
    for at, seen in enumerate(witnessed):
        for name in names:
            expected = None if request.leading_shape else answers[at].anchors.get(name)
            expected = expected or expectation(
                exact.forward[at][name], [other.forward[at][name] for other in perturbed]
            )
            if found := difference(expected, seen[name]):
                return f"for {name!r}, float64 gives {found.expected} and onnxruntime {found.seen}"
    return ""
