import random

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from graphcert_ref.algorithms.recomputation import Planner, Task, Timeline, shrinking_intervals


def ladder(rng, layers, skips=0.0):
    """Layer i writes tensor i + 1, which the gradient of layer i reads. Gradients are free."""
    tasks = []
    for layer in range(layers):
        skip = [rng.randint(0, layer)] if rng.random() < skips else []
        tasks.append(Task(rng.choice([1, 2, 5, 30]), [layer, *skip], [layer + 1]))
    tasks += [Task(0, [layer + 1], [], backward=True) for layer in reversed(range(layers))]
    return tasks, [0, *(rng.choice([1, 2, 4, 9]) for _ in range(layers))]


def least_cost(tasks, sizes, target):
    """A ladder as an integer program: a path of checkpoints, with stored bytes along it.

    An arc (a, b) keeps tensors a and b and drops those between. They all come back when the
    gradient of tensor b has run, on top of the checkpoints up to a.
    """
    layers = len(sizes) - 1
    arcs = [(a, b) for a in range(layers + 1) for b in range(a + 1, layers + 2)]
    size = [*sizes, 0]
    rows, bounds = [], []
    for tensor in range(layers + 1):
        rows.append([(a == tensor) - (b == tensor) for a, b in arcs])
        bounds.append((int(tensor == 0), int(tensor == 0)))
    for tensor in range(1, layers + 1):
        stored = [size[b] * (b < tensor) for _, b in arcs]
        forward = [
            (a < tensor <= b) * (size[tensor] + size[tensor - 1] * (a < tensor - 1))
            for a, b in arcs
        ]
        backward = [(b == tensor + 1) * sum(size[a + 1 : b]) for a, b in arcs]
        held = [size[b] * (b == tensor) for _, b in arcs]
        rows += [np.add(stored, forward), np.sum([stored, held, backward], axis=0)]
        bounds += [(0, target)] * 2
    costs = [sum(task.cost for task in tasks[a : b - 1]) for a, b in arcs]
    constraint = LinearConstraint(np.array(rows), *np.transpose(bounds))
    return milp(costs, constraints=constraint, integrality=1, bounds=Bounds(0, 1)).fun


def plans_and_optima(layers, count):
    rng = random.Random(layers)
    for _ in range(count):
        tasks, sizes = ladder(rng, layers)
        planner = Planner(Timeline(tasks, sizes), range(layers))
        frontier = planner.frontier()
        target = round(rng.uniform(frontier[-1].peak, frontier[0].peak))
        choice = planner.cheapen(next(c for c in frontier if c.peak <= target), target)
        assert choice.peak <= target
        yield choice.cost, round(least_cost(tasks, sizes, target))


def test_small_plans_cost_what_an_exact_solver_finds():
    assert all(cost == optimum for cost, optimum in plans_and_optima(8, 15))


def test_larger_plans_come_close_to_an_exact_solver():
    costs, optima = np.transpose(list(plans_and_optima(20, 15)))
    assert np.all(costs >= optima)
    assert costs.sum() <= 1.1 * optima.sum()


def test_changes_add_up_to_what_a_fresh_timeline_shows():
    rng = random.Random(0)
    for _ in range(20):
        tasks, sizes = ladder(rng, 25, skips=0.4)
        timeline, fresh = Timeline(tasks, sizes, [7]), Timeline(tasks, sizes, [7])
        for _ in range(30):
            timeline.try_toggling([rng.randrange(25)])
            timeline.apply(timeline.try_toggling(rng.sample(range(25), 2)))
            fresh.reset(timeline.dropped)
            assert timeline.profile.tolist() == fresh.profile.tolist()
            assert (timeline.cost, timeline.reruns()) == (fresh.cost, fresh.reruns())


def test_an_even_ladder_comes_down_to_about_the_square_root():
    tasks, _ = ladder(random.Random(0), 100)
    frontier = Planner(Timeline(tasks, [0] + [1] * 100), range(100)).frontier()
    assert frontier[0] == (100, 0, frozenset())
    assert frontier[-1].peak <= 20


def test_an_allowance_is_kept_and_used():
    tasks, sizes = ladder(random.Random(1), 60)
    choice = Planner(Timeline(tasks, sizes), range(60)).lowest_within(40)
    assert choice.cost <= 40
    assert choice.peak < 0.7 * sum(sizes)


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [([1] * 18, {0, 3, 5, *range(6, 18)}), ([5, 5, 2, 5, 1, *[5] * 13], {2, 4, *range(5, 18)})],
)
def test_intervals_shrink_and_keep_their_smallest_step(sizes, kept):
    assert shrinking_intervals(sizes, [*range(1, 18), 0]) == kept
