import random
from itertools import combinations, pairwise

from graphcert_ref.algorithms.arena import Block, allocate, peak_bytes
from graphcert_ref.algorithms.partition import balanced_cuts


def test_blocks_that_are_alive_together_never_overlap():
    rng = random.Random(0)
    for _ in range(60):
        firsts = [rng.randrange(40) for _ in range(rng.randint(0, 40))]
        blocks = [
            Block(rng.randint(0, 200), at, at + rng.choice([0, 1, 2, 30]), rng.choice([1, 4, 64]))
            for at in firsts
        ]
        arena = allocate(blocks)
        placed = [pair for pair in zip(blocks, arena.offsets, strict=True) if pair[0].size]
        assert all(at % b.alignment == 0 and at + b.size <= arena.size for b, at in placed)
        for (a, a_at), (b, b_at) in combinations(placed, 2):
            if a.first <= b.last and b.first <= a.last:
                assert a_at + a.size <= b_at or b_at + b.size <= a_at


def test_a_chain_of_uneven_blocks_needs_no_more_than_its_peak():
    rng = random.Random(1)
    for _ in range(30):
        blocks = [Block(rng.randint(1, 100), step, step + 1) for step in range(60)]
        assert allocate(blocks).size <= 1.05 * peak_bytes(blocks)


def test_the_dearest_part_is_as_cheap_as_can_be():
    rng = random.Random(2)
    for _ in range(200):
        costs = [rng.randint(1, 20) for _ in range(9)]
        allowed = sorted(rng.sample(range(1, 9), rng.randint(0, 6)))
        parts = rng.randint(1, 5)

        def dearest(cuts, costs=costs):
            return max(sum(costs[a:b]) for a, b in pairwise([0, *cuts, 9]))

        choices = list(combinations(allowed, min(parts - 1, len(allowed))))
        cuts = balanced_cuts(costs, allowed, parts)
        assert tuple(cuts) in choices
        assert dearest(cuts) == min(map(dearest, choices))
