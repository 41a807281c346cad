"""Small seeded scheduling problems, and the slow, obvious way to judge an order."""

from graphcert_ref.algorithms.scheduling import Allocation


def random_dag(rng, count):
    """Each step writes one allocation, and reads up to three earlier ones."""
    predecessors = [rng.sample(range(i), min(i, rng.choice([0, 1, 1, 2, 3]))) for i in range(count)]
    allocations = []
    for step in range(count):
        readers = [later for later in range(count) if step in predecessors[later]]
        size = rng.choice([1, 2, 3, 8, 20])
        allocations.append(Allocation(size, [step, *readers], to_end=rng.random() < 0.1))
    allocations.append(Allocation(5, rng.sample(range(count), min(2, count)), from_start=True))
    return predecessors, allocations


def legal_orders(predecessors, done=()):
    if len(done) == len(predecessors):
        yield done
    for step, before in enumerate(predecessors):
        if step not in done and set(before) <= set(done):
            yield from legal_orders(predecessors, (*done, step))


def is_legal(order, predecessors):
    at = {step: position for position, step in enumerate(order)}
    return sorted(order) == list(range(len(predecessors))) and all(
        at[earlier] < at[step] for step, before in enumerate(predecessors) for earlier in before
    )


def peak_and_sum(order, allocations):
    at = {step: position for position, step in enumerate(order)}
    live = [0] * len(order)
    for size, steps, from_start, to_end in allocations:
        first = 0 if from_start else min(at[step] for step in steps)
        last = len(order) - 1 if to_end else max(at[step] for step in steps)
        for position in range(first, last + 1):
            live[position] += size
    return max(live), sum(live)
