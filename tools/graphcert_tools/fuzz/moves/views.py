"""Moves that rearrange, cut and join tensors: the source of aliasing hazards."""

import math

import numpy as np

from graphcert_tools.fuzz.draft import Draft, Shape, Term
from graphcert_tools.fuzz.moves.table import floating, move, rank


def _factored(d: Draft, count: int) -> Shape:
    sizes = []
    for _ in range(d.choose([0, 1, 1, 2, 3])):
        sizes.append(d.choose([n for n in range(1, 9) if count % n == 0]))
        count //= sizes[-1]
    return (*sizes, count)


@move()
def reshape(d: Draft, x: Term) -> Term:
    sizes = list(_factored(d, x.count) if d.chance(0.85) else x.shape)
    if sizes and d.chance(0.4):
        sizes[d.choose(range(len(sizes)))] = -1
    if d.chance(0.4):
        sizes = [0 if (size,) == x.shape[i : i + 1] else size for i, size in enumerate(sizes)]
    return d.move_data("Reshape", x, d.constant(np.array(sizes, np.int64)))


@move(rank(1))
def reshape_by_shape(d: Draft, x: Term) -> None:
    """The shape arithmetic that exporters write."""
    axis = d.choose(range(x.rank))
    size = d.emit("Gather", d.emit("Shape", x), np.array(axis - d.choose([0, x.rank])))
    parts = [d.emit("Unsqueeze", size, axes=[0]), d.graph.const([-1], np.int64)]
    shape = (x.shape[axis], x.count // x.shape[axis])
    step = d.choose([1, -1])
    d.move_data("Reshape", x, d.emit("Concat", *parts[::step], axis=0), shape=shape[::step])


@move(rank(2))
def transpose(d: Draft, x: Term) -> Term:
    axes = list(range(x.rank))
    shuffled = d.rng.sample(axes, x.rank)
    last_two = [*axes[:-2], axes[-1], axes[-2]]
    return d.move_data("Transpose", x, perm=d.choose([shuffled, shuffled, last_two, axes, None]))


@move(rank(2))
def between_transposes(d: Draft, x: Term) -> None:
    """What an optimiser would push a Transpose through, to cancel it with the second."""
    order = d.rng.sample(range(x.rank), x.rank)
    d.move_data("Transpose", x, perm=order)
    d.grow(1)
    if (y := d.pool[-1]).rank == x.rank:
        d.move_data("Transpose", y, perm=d.choose([np.argsort(order).tolist()] * 3 + [order]))


@move(rank(1))
def flatten(d: Draft, x: Term) -> None:
    d.move_data("Flatten", x, axis=d.choose(range(-x.rank, x.rank + 1)))


@move(rank(0, 4))
def unsqueeze(d: Draft, x: Term) -> None:
    d.move_data("Unsqueeze", x, axes=[d.choose(range(-x.rank - 1, x.rank + 1))])


@move(lambda x: 1 in x.shape)
def squeeze(d: Draft, x: Term) -> None:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    d.move_data("Squeeze", x, axes=d.choose([ones, ones[:1], [ones[-1] - x.rank]]))


@move(rank(1))
def cut(d: Draft, x: Term) -> None:
    axes = d.rng.sample(range(x.rank), min(x.rank, d.choose([1, 1, 2])))
    ranges = []
    for axis in axes:
        size = x.shape[axis]
        first = d.choose(range(size))
        forward = [(first, d.choose(range(first + 1, size + 1)), 1), (first - size, 2**31, 1)]
        ranges.append(d.choose([*forward, (0, size, 1), (0, size, 2), (-1, -size - 1, -1)]))
    starts, ends, steps = map(list, zip(*ranges, strict=True))
    axes = [axis - d.choose([0, x.rank]) for axis in axes]
    given_steps = steps if set(steps) != {1} or d.chance(0.5) else None
    d.move_data("Slice", x, starts=starts, ends=ends, axes=axes, steps=given_steps)


@move(lambda x: max(x.shape, default=0) > 1)
def split(d: Draft, x: Term) -> None:
    axis = d.choose([axis for axis, size in enumerate(x.shape) if size > 1])
    size = x.shape[axis]
    first = d.choose([size // 2, 1, size - 1])
    refs = d.emit("Split", x, split=[first, size - first], axis=axis, out=2)
    parts = [d.offer(ref, x.bound, x.exact) for ref in refs]
    if d.chance(0.25):
        d.move_data("Concat", *d.choose([parts, parts[::-1]]), axis=axis)


@move(rank(1))
def concat(d: Draft, x: Term) -> None:
    axis = d.axis(x)
    other = list(x.shape)
    other[axis] = d.choose([x.shape[axis], x.shape[axis], 1, 2])
    parts = [x] + [d.partner(x, tuple(other)) for _ in range(d.choose([1, 1, 1, 2, 0]))]
    d.rng.shuffle(parts)
    d.move_data("Concat", *parts, axis=axis)


@move(floating, rank(1))
def pad(d: Draft, x: Term) -> Term:
    padded = range(2, x.rank) if x.rank > 2 and d.chance(0.7) else [d.choose(range(x.rank))]
    roomy = all(x.shape[axis] > 2 for axis in padded)
    mode = d.choose(["constant"] * 3 + ["edge"] + ["reflect"] * roomy)
    amounts = [0, 1, 1, 2] + [-1] * (roomy and mode == "constant")
    pads = [d.choose(amounts) if axis in padded else 0 for axis in [*range(x.rank)] * 2]
    fill = d.choose([None, 0.0, 1.0]) if mode == "constant" else None
    bound = max(x.bound, 1)
    return d.add("Pad", x, pads=pads, constant_value=fill, mode=mode, bound=bound, exact=x.exact)


@move(rank(0, 4))
def expand(d: Draft, x: Term) -> None:
    widened = [3 if size == 1 else d.choose([size, 1]) for size in x.shape]
    sizes = d.choose([widened, [2, *x.shape], [1, *x.shape], list(x.shape), [1]])
    d.move_data("Expand", x, d.constant(np.array(sizes, np.int64)))


@move(rank(1))
def tile(d: Draft, x: Term) -> None:
    repeats = [1] * x.rank
    repeats[d.axis(x)] = d.choose([1, 2, 2, 3])
    d.move_data("Tile", x, repeats)


@move(rank(1, 4))
def gather(d: Draft, x: Term) -> None:
    axis = d.axis(x)
    size = x.shape[axis]
    if d.chance(0.25) and size <= 4:  # every index in turn, which looks like a Split
        for index in range(size):
            d.move_data("Gather", x, np.array(d.choose([index, index - size])), axis=axis)
        return
    shape = d.choose([(), (1,), (3,), (2, 2)])
    indices = [d.rng.randrange(-size, size) for _ in range(math.prod(shape))]
    kind = d.choose_dtype(["int64", "int32"])
    d.move_data("Gather", x, d.constant(np.array(indices, kind).reshape(shape)), axis=axis)


@move(rank(1))
def scatter(d: Draft, x: Term) -> None:
    rows = d.rng.sample(range(x.shape[0]), d.choose([1, min(x.shape[0], 4)]))
    updates = d.partner(x, (len(rows), *x.shape[1:]))
    d.move_data("ScatterND", x, np.array(rows, np.int64)[:, None], updates)


@move(floating, rank(2), since=14)
def triangle(d: Draft, x: Term) -> None:
    d.move_data("Trilu", x, k=np.array(d.choose([0, 1, -1])), upper=d.choose([0, 1]))


@move(floating)
def filled_like(d: Draft, x: Term) -> None:
    fill = np.array([d.choose([0.0, 1.0, 0.5])], x.dtype)
    ref = d.emit("ConstantOfShape", d.emit("Shape", x), value=fill, types=[x.ref.type])
    filled = d.offer(ref, 1, exact=True)
    d.add(d.choose(["Add", "Mul"]), x, filled, bound=x.bound + 1)


@move(lambda x: max(x.shape, default=0) > 1)
def overlapping(d: Draft, x: Term) -> None:
    """Two windows on one value, which may barely touch, or run backwards."""
    x = d.move_data("Neg", x)  # a feed or a weight would never be written over
    axis = d.choose([axis for axis, size in enumerate(x.shape) if size > 1])
    size = x.shape[axis]
    length = d.choose([size, size - 1, size // 2, size // 2 + 1])

    def window() -> Term:
        first = d.choose([0, size - length, d.choose(range(size - length + 1))])
        forward, backward = (first, first + length, 1), (first + length - 1, first - size - 1, -1)
        start, end, step = d.choose([forward, backward])
        return d.move_data("Slice", x, starts=[start], ends=[end], axes=[axis], steps=[step])

    a, b = window(), window()
    if d.chance(0.6):
        a = d.move_data(d.choose(["Abs", "Neg"]), a)
    d.add(d.choose(["Sub", "Add"]), *d.choose([(a, b), (b, a)]), bound=2 * x.bound)


@move(rank(2), lambda x: x.shape[-1] == x.shape[-2])
def with_own_transpose(d: Draft, x: Term) -> None:
    x = d.move_data("Neg", x)
    turned = d.move_data("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    d.add("Sub", *d.choose([(x, turned), (turned, x)]), bound=2 * x.bound)
