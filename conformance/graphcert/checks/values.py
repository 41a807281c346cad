"""Checks of the numbers that a backend returns."""

from graphcert.checks.base import Check


class RightValues(Check, frozen=True):
    """Anchors and trained weights are the oracle's."""
