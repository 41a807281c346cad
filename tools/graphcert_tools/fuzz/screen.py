"""A quick first judgement, since deriving tolerances costs more than all else in fuzzing.

Results that match unoptimised onnxruntime to the last few bits pass at once. That is far inside the
oracle's tolerance, and where onnxruntime is itself wrong the oracle would fail nobody. The other
results, and all training, are held to the first of the oracle's six perturbations. Only what is
still in doubt goes to the whole oracle.
"""

import numpy as np

from graphcert.cases.case import Answer, Case, Expected
from graphcert.fixtures.writing import is_inference
from graphcert.judge.observation import Engine, Job, Observation
from graphcert.judge.runner import RUNS_CHECK, Judge
from graphcert.judge.verdict import CaseResult
from graphcert.oracle.derivation import strict_answers
from graphcert.oracle.witness import forward_values

_LAST_BITS = 2


class _Remembering:
    """An engine for one case, so that judging it twice runs the backend once."""

    def __init__(self, engine: Engine) -> None:
        self.description, self._engine = engine.description, engine
        self._seen: tuple[Job, Observation] | None = None

    def observe(self, job: Job) -> Observation:
        if self._seen is None or self._seen[0].request != job.request:
            self._seen = job, self._engine.observe(job)
        return self._seen[1]


def judge_quickly(engine: Engine, case: Case) -> CaseResult:
    judge = Judge(_Remembering(engine), cache=False)
    screens = [_onnxruntimes_answers] if is_inference(case) else []
    for screen in (*screens, strict_answers):
        try:
            answers = screen(case)
        except Exception:  # the whole oracle meets the same error, and says what it means
            continue
        result = judge.judge(case.with_answers(answers))
        if all(fault.check == RUNS_CHECK for fault in result.faults):
            return result
    return judge.judge(case)


def _onnxruntimes_answers(case: Case) -> list[Answer]:
    results = forward_values(case.model, case.anchors, [run.feeds for run in case.runs])
    return [Answer({name: _expected(x) for name, x in seen.items()}, {}) for seen in results]


def _expected(value: object) -> Expected:
    if isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64):
        size = np.abs(np.where(np.isfinite(value), value, 0))
        return Expected(value, np.asarray(size * (np.finfo(value.dtype).eps * 2**_LAST_BITS)))
    return Expected(value)
