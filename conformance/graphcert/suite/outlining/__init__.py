"""Outlining, duplicate merging, functions and scopes."""
