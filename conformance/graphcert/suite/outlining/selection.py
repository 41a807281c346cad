"""Which matches the reference policy takes, on chains that are spelt as strings of ops."""

from collections.abc import Sequence
from typing import NamedTuple

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.registry import case
from graphcert.checks.calls import Matches
from graphcert.suite._parts import F32, SQUARE, mixed

# Small letters are worth 0.1 each, and M, a MatMul, is worth 1000.
OPS = {"a": "Sin", "b": "Tanh", "c": "Neg", "d": "Softsign", "x": "Cos", "y": "Abs", "z": "Sigmoid"}


class Chain(NamedTuple):
    text: str
    threshold: float
    matches: Sequence[tuple[tuple[int, ...], int]] | None
    """(starts, length) of each shared graph; None where ties leave the choice open."""


CHAINS = {
    "one_repeat": Chain("abcabc", 0, [((0, 3), 3)]),
    "nested": Chain("abbcabbc", 0, [((0, 4), 4), ((1, 2, 5, 6), 1)]),
    "nested_at_the_ends": Chain("abcaabca", 0, [((0, 4), 4), ((0, 3, 4, 7), 1)]),
    "nothing_repeats": Chain("abcMxyz", -1, []),
    "three_instances": Chain("abxabyabz", 0, [((0, 3, 6), 2)]),
    "part_repeats_elsewhere": Chain("abcxabcyab", 0, [((0, 4), 3), ((0, 4, 8), 2)]),
    "only_two_copies_of_a_match": Chain("abxabyababzabab", 0, [((0, 3, 6, 8, 11, 13), 2)]),
    "below_threshold": Chain("abcabc", 0.35, []),
    "above_threshold": Chain("abcabc", 0.25, [((0, 3), 3)]),
    "count_does_not_multiply": Chain("abxabyabzab", 0.25, []),
    "light_at_default": Chain("abcxabcy", 1, []),
    "heavy_at_default": Chain("MxM", 1, [((0, 2), 1)]),
    "equal_to_threshold": Chain("MxM", 1000, []),
    "just_above_threshold": Chain("MxM", 999, [((0, 2), 1)]),
    "nested_value_is_taken_off": Chain("MaxMayM", 1, [((0, 3, 6), 1)]),
    "heavier_wins_an_overlap": Chain("MaxMabcyabc", 0.25, None),
    "self_overlap": Chain("aaaaa", 0, None),
    "period_overlaps": Chain("abababa", -1, None),
    "tangle_all": Chain("abcaabcabcaaaaaa", -1, None),
    "tangle_zero": Chain("abcaabcabcaaaaaa", 0, None),
    "tangle_pairs": Chain("abcaabcabcaaaaaa", 0.15, None),
    "deeply_nested": Chain("aabaabcaabaabcx" * 2, 0, None),
}


@case(
    "outlining/selection",
    rule="OUT-1",
    chain=CHAINS,
    trim=[False, True],
    where=lambda chain, trim: not trim or chain.matches is None,
)
def selection(g: CaseBuilder, chain: Chain, trim: bool) -> None:
    """Matches nest, overlap and sit at the threshold. Each op must still run once, in its turn."""
    h = g.input("x", F32, SQUARE)
    for letter in chain.text:
        h = mixed(g, h) if letter == "M" else g.op(OPS[letter], h)
    g.output(h)
    g.pin(outline=True, outline_threshold=float(chain.threshold), outline_trim=trim)
    if chain.matches is not None:
        g.check(Matches("OUT-10", matches=chain.matches))
