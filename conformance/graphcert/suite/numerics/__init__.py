"""Operators and short chains in each element type, on odd shapes and special values."""
