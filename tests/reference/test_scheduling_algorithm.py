import random
from itertools import pairwise

import pytest
from random_dags import is_legal, legal_orders, peak_and_sum, random_dag

from graphcert_ref.algorithms.order import Cycle, GrowingOrder, reach, topological
from graphcert_ref.algorithms.scheduling import Allocation, Problem, schedule, units_of
from graphcert_ref.algorithms.scheduling.memory import Memory
from graphcert_ref.algorithms.scheduling.sweep import sweep
from graphcert_ref.algorithms.scheduling.trees import tree_order


def test_small_graphs_get_the_least_peak_and_then_the_least_liveness():
    rng = random.Random(0)
    for _ in range(150):
        predecessors, allocations = random_dag(rng, rng.randint(1, 6))
        best = min(peak_and_sum(order, allocations) for order in legal_orders(predecessors))
        assert peak_and_sum(schedule(Problem(predecessors, allocations)), allocations) == best


def test_runs_stay_together_and_are_measured_step_by_step():
    rng = random.Random(1)
    for _ in range(100):
        predecessors, allocations = random_dag(rng, 6)
        start = rng.randrange(4)
        run = tuple(range(start, start + 3))
        orders = [o for o in legal_orders(predecessors) if o[o.index(start) :][:3] == run]
        order = schedule(Problem(predecessors, allocations, runs=[run]))
        assert tuple(order) in orders
        assert peak_and_sum(order, allocations) == min(peak_and_sum(o, allocations) for o in orders)


def test_every_constraint_holds_on_large_graphs():
    rng = random.Random(2)
    for _ in range(40):
        count = rng.randint(20, 150)
        predecessors, allocations = random_dag(rng, count)
        bins = [step * 3 // count for step in range(count)]
        runs = [range(s, s + 3) for s in range(0, count - 3, 11) if bins[s] == bins[s + 2]]
        ties = [(p, s) for s, before in enumerate(predecessors) for p in before if p % 7 == 0]
        priorities = {step: rng.choice([-2, -1, 1, 2]) for step in rng.sample(range(count), 4)}
        problem = Problem(predecessors, allocations, bins, runs, priorities, ties)
        order = schedule(problem)
        assert order == schedule(problem)
        assert is_legal(order, predecessors)
        assert all(bins[a] <= bins[b] for a, b in pairwise(order))
        assert all(order[order.index(run[0]) :][:3] == list(run) for run in runs)


def test_no_order_is_worse_than_the_given_one_and_no_sweep_raises_the_peak():
    rng = random.Random(3)
    for _ in range(40):
        predecessors, allocations = random_dag(rng, rng.randint(30, 120))
        problem = Problem(predecessors, allocations, runs=[range(5, 9)])
        units = units_of(problem)
        memory, given = Memory.of(units, allocations), list(range(len(units.steps)))
        cost = peak_and_sum(range(len(predecessors)), allocations)
        heights, total = memory.heights(given)
        assert (max(heights), total) == cost
        assert memory.reversed().heights(given[::-1]) == (heights[::-1], total)
        assert max(memory.heights(sweep(memory, given, cost[0]))[0]) <= cost[0]
        peak = peak_and_sum(schedule(problem), allocations)[0]
        assert max(map(memory.least_height, given)) <= peak <= cost[0]


@pytest.mark.parametrize("priority", [5, -5])
def test_a_priority_moves_its_step_as_far_as_is_legal(priority):
    rng = random.Random(4)
    for _ in range(60):
        predecessors, allocations = random_dag(rng, 6)
        step = rng.randrange(6)
        order = schedule(Problem(predecessors, allocations, priorities={step: priority}))
        places = [legal.index(step) for legal in legal_orders(predecessors)]
        assert order.index(step) == (min(places) if priority > 0 else max(places))


def test_higher_priorities_choose_first():
    assert schedule(Problem([[]] * 5, priorities={0: -1, 1: -2, 3: 1, 4: 2})) == [4, 3, 2, 0, 1]


def test_a_tie_is_as_short_as_is_legal():
    rng = random.Random(5)
    for _ in range(100):
        predecessors, allocations = random_dag(rng, 6)
        first, second = sorted(rng.sample(range(6), 2))
        predecessors[second].append(first)
        order = schedule(Problem(predecessors, allocations, ties=[(first, second)]))
        least = min(o.index(second) - o.index(first) for o in legal_orders(predecessors))
        assert order.index(second) - order.index(first) == least


def test_the_tree_order_is_optimal_on_trees():
    rng = random.Random(6)
    for _ in range(80):
        parents = [rng.randint(step + 1, 7) for step in range(7)]
        predecessors = [[s for s, parent in enumerate(parents) if parent == p] for p in range(8)]
        allocations = [Allocation(rng.randint(1, 30), [s, p]) for s, p in enumerate(parents)]
        allocations += [Allocation(rng.choice([0, 40]), [step]) for step in range(8)]
        order = tree_order(Memory.of(units_of(Problem(predecessors)), allocations))
        least = min(peak_and_sum(legal, allocations)[0] for legal in legal_orders(predecessors))
        assert peak_and_sum(order, allocations)[0] == least


def test_a_cycle_is_named():
    with pytest.raises(Cycle) as caught:
        topological([[], [0, 3], [1], [2], [3]])
    assert sorted(caught.value.nodes) == [1, 2, 3]
    with pytest.raises(Cycle):
        schedule(Problem([[], [0]], bins=[1, 0]))


def test_a_growing_order_refuses_exactly_the_edges_that_close_a_cycle():
    rng = random.Random(7)
    predecessors, _ = random_dag(rng, 30)
    order = GrowingOrder(predecessors)
    for _ in range(200):
        first, second = rng.sample(range(30), 2)
        closes = second in reach([first], predecessors.__getitem__, lambda _: True)
        assert order.add(first, second) != closes
        if not closes:
            predecessors[second].append(first)
        assert is_legal(sorted(range(30), key=order.position.__getitem__), predecessors)
