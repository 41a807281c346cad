"""Order steps under hard constraints; then by priority, ties, peak bytes and summed liveness."""

from graphcert_ref.algorithms.scheduling.problem import Allocation, Problem
from graphcert_ref.algorithms.scheduling.solve import schedule
from graphcert_ref.algorithms.scheduling.units import Units, units_of

__all__ = ["Allocation", "Problem", "Units", "schedule", "units_of"]
