"""Shrinks a failing case while it stays the same failure, and writes it up for a bug report."""
