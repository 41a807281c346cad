"""Fusions and simplifications: each true pattern, and its near misses."""
