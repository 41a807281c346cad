"""Expected values and their tolerances. It shares no logic with the reference compiler."""

from collections.abc import Mapping, Sequence

from graphcert.cases.case import Case
from graphcert.interface import Array, Request
from graphcert.oracle.cache import cached, digest
from graphcert.oracle.result import OracleResult

__all__ = ["OracleResult", "answers"]

_RESULT_FIELDS = (
    "anchors",
    "returns",
    "loss",
    "optimizer",
    "trainable",
    "freeze",
    "batches_per_step",
    "accumulation",
    "accumulation_reduction",
)


def answers(
    case: Case,
    cache: bool = True,
    precision: str | None = None,
    masks: Sequence[Mapping[str, Array]] = (),
) -> OracleResult:
    """Raises `Unsupported` if the model has no one right answer, or cannot be evaluated.

    `precision` names a narrower float type that the backend computes in. `masks` gives, for each
    micro-batch, what each training Dropout kept, by the name of its first result.
    """
    if (stated := case.stated_answers) is not None:
        return OracleResult(stated, "stated by the case")

    def compute() -> OracleResult:
        from graphcert.oracle.derivation import derive  # a warm cache needs none of its imports

        return derive(case, precision, masks)

    if not cache:
        return compute()
    request = Request(**{field: getattr(case.request, field) for field in _RESULT_FIELDS})
    model = case.model.SerializeToString(deterministic=True)
    return cached(digest(model, request, case.runs, case.settled, precision, masks), compute)
