"""Find the runs of a sequence that repeat, in their steps and in their wiring."""

from graphcert_ref.algorithms.repeats.selection import Site, repeated_runs
from graphcert_ref.algorithms.repeats.steps import Step

__all__ = ["Site", "Step", "repeated_runs"]
