"""Measurements of the reference compiler."""
