import random

import numpy as np
import pytest

from graphcert_ref.algorithms.repeats import Step, repeated_runs
from graphcert_ref.algorithms.repeats.suffixes import suffix_array

WORTH = {"a": 10, "b": 11, "c": 12}
LONG = "abcaabcabcaaaaaa"
EVERY_A = ((0, 3, 4, 7, 10, 11, 12, 13, 14, 15), 1)


def matches(sites):
    starts = {}
    for site in sites:
        starts.setdefault((site.match, site.length), []).append(site.start)
    return {(tuple(found), length) for (_, length), found in starts.items()}


def unwired(text):
    return [Step(ord(letter), WORTH[letter]) for letter in text]


def chain(text):
    return [Step(ord(letter), WORTH[letter], [at], [at + 1]) for at, letter in enumerate(text)]


@pytest.mark.parametrize(
    ("text", "threshold", "expected"),
    [
        ("abcabc", 0, {((0, 3), 3)}),
        ("abbcabbc", 0, {((0, 4), 4), ((1, 2, 5, 6), 1)}),
        ("abcaabca", 0, {((0, 4), 4), ((0, 3, 4, 7), 1)}),
        (LONG, -1, {((0, 7), 5), ((1, 5, 8), 2), ((3, 10, 12, 14), 2), EVERY_A}),
        (LONG, 0, {((1, 5, 8), 2), EVERY_A}),
        (LONG, 15, {((1, 5, 8), 2), ((3, 10, 12, 14), 2)}),
        ("abcabc", 33, set()),
        ("abc", -1, set()),
    ],
)
def test_selection(text, threshold, expected):
    assert matches(repeated_runs(unwired(text), threshold)) == expected


def test_a_boundary_splits_a_run_but_its_parts_still_match():
    sites = repeated_runs(unwired("abcabc"), 0, boundaries=[4])
    assert matches(sites) == {((0, 3), 1), ((1, 4), 2)}


def test_a_result_that_only_one_instance_hands_out_splits_the_match():
    assert matches(repeated_runs(chain("abcabc"), 0, results=[6])) == {((0, 3), 3)}
    assert matches(repeated_runs(chain("abcabc"), 0, results=[1, 6])) == {((0, 3), 1), ((1, 4), 2)}


def test_trimming_leaves_out_a_cheap_step_that_widens_the_result():
    steps = [s._replace(value=1000 if s.symbol == ord("a") else 0.1) for s in chain("abcabc")]
    sizes = [4, 4, 4, 4_000_000, 4, 4, 4_000_000]
    assert matches(repeated_runs(steps, 1, results=[6], tensor_bytes=sizes)) == {((0, 3), 2)}


def test_a_long_periodic_sequence_is_all_one_match():
    sites = repeated_runs(chain("abc" * 640), 23, results=[1920])
    assert matches(sites) == {(tuple(range(0, 1920, 3)), 3)}


def shape_of(steps, sites, index):
    """Symbols, wiring, results handed out and nested sites, worked out the slow way."""
    start, length, _, _ = sites[index]
    run, names = steps[start : start + length], {}
    later = {tensor for step in steps[start + length :] for tensor in step.reads}
    wiring = [[names.setdefault(t, len(names)) for t in (*s.reads, *s.writes)] for s in run]
    nested = [(s.start - start, s.match) for s in sites if s.parent == index]
    return repr([[s.symbol for s in run], wiring, [s.writes[0] in later for s in run], nested])


@pytest.mark.parametrize("trim", [False, True])
def test_sites_nest_and_all_of_one_match_are_alike(trim):
    rng = random.Random(0)
    seen = 0
    for _ in range(150):
        words = ["".join(rng.choices("abc", k=rng.randint(1, 5))) for _ in range(3)]
        steps = chain("".join(rng.choices(words, k=rng.randint(2, 50))))
        for at in rng.sample(range(len(steps)), len(steps) // 12):
            steps[at] = steps[at]._replace(reads=[rng.randint(0, at)])
        boundary = rng.randrange(len(steps))
        sizes = [rng.choice([4, 10**6]) for _ in range(len(steps) + 1)] if trim else None
        threshold = rng.choice([-1, 0, 15, 40])
        sites = repeated_runs(steps, threshold, boundaries=[boundary], tensor_bytes=sizes)
        shapes = {}
        for index, (start, length, match, parent) in enumerate(sites):
            shapes.setdefault(match, []).append(shape_of(steps, sites, index))
            assert not start < boundary < start + length
            if parent is not None:
                assert length < sites[parent].length
                assert start + length <= sites[parent].start + sites[parent].length
        assert all(len(found) > 1 and len(set(found)) == 1 for found in shapes.values())
        seen += len(shapes)
    assert seen > 200


def test_the_suffix_array_is_sorted():
    rng = random.Random(1)
    for _ in range(50):
        text = [*rng.choices([0, 1], k=rng.randint(1, 40)), -1]
        order, common = suffix_array(np.array(text))
        assert order.tolist() == sorted(range(len(text)), key=lambda at: text[at:])
        for a, b, length in zip(order, order[1:], common, strict=False):
            assert text[a : a + length] == text[b : b + length]
            assert text[a + length] != text[b + length]
