"""Choose which forward results to drop, and compute again for the backward pass."""

from graphcert_ref.algorithms.recomputation.intervals import shrinking_intervals
from graphcert_ref.algorithms.recomputation.planner import Choice, Planner
from graphcert_ref.algorithms.recomputation.timeline import Task, Timeline

__all__ = ["Choice", "Planner", "Task", "Timeline", "shrinking_intervals"]
