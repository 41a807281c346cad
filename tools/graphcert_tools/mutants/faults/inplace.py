"""Slips in in-place rewriting, alias analysis and allocation."""

from graphcert_tools.mutants.slips import slip

slip(
    "inplace/anchor-overwritten",
    "An anchor may be overwritten.",
    "passes.inplace:_Rewrite._protection",
    'return f"{value.name} is an anchor"',
    "return None",
)
