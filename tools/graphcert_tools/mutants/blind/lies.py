"""Backends whose account of themselves is false."""

from collections.abc import Mapping
from typing import Any

from graphcert.interface import Plan
from graphcert_tools.mutants.wrapping import Relay, wrapper


@wrapper("blind/allocation/plan-of-first-shapes")
class PlanOfFirstShapes(Relay):
    """Compiles again for feeds of a new shape, but still shows the first run's plan and peak."""

    _first: Plan | None = None

    def run(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        results = super().run(feeds)
        self._first = self.plan()
        return results

    def plan(self) -> Plan:
        return self._first or super().plan()
