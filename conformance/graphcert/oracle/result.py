"""What the oracle has to say about a case."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphcert.cases.case import Answer


@dataclass(frozen=True)
class OracleResult:
    answers: Sequence[Answer]
    """One for each run."""
    basis: str
    """Who vouches for them, in words for the report."""
    disputed: str = ""
    """How the two sources disagree. No backend is judged on disputed values."""
