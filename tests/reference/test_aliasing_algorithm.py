import random
from functools import partial

import numpy as np
import pytest

from graphcert_ref.algorithms.aliasing import Aliases, Refused, Tensor
from graphcert_ref.algorithms.regions import may_repeat, overlap, reshaped
from graphcert_ref.ir import Layout


def elements(layout):
    indices = np.indices(layout.shape).reshape(len(layout.shape), -1)
    return (layout.offset + np.dot(layout.strides, indices)).tolist()


def random_layout(rng):
    shape = tuple(rng.randint(1, 4) for _ in range(rng.randint(1, 3)))
    return Layout(shape, tuple(rng.randint(-7, 7) for _ in shape), rng.randint(0, 12))


def test_regions_agree_with_listing_their_elements():
    rng = random.Random(0)
    for _ in range(1500):
        first, second = random_layout(rng), random_layout(rng)
        listed = elements(first)
        assert overlap(first, second) == bool(set(listed) & set(elements(second)))
        assert may_repeat(first) or len(set(listed)) == len(listed)
        flat = reshaped((len(listed),), first)
        assert (flat is None) == (len(set(np.diff(listed))) > 1)
        assert flat is None or elements(flat) == listed


class Orderings(list):
    def require(self, reader, writer, tensor):
        self.append((reader, writer))
        return self.pop


def columns(start, stop, layout):
    offset = layout.offset + start * layout.strides[1]
    return Layout((layout.shape[0], stop - start), layout.strides, offset)


def two_overwritten_slices(second_start, **options):
    aliases = Aliases(Orderings())
    x = Tensor("x", (4, 6), [], **options)
    left, right = Tensor("left", (4, 3), [0]), Tensor("right", (4, 3), [1])
    aliases.overwrite(0, left, Tensor("y", (4, 3), []))
    aliases.overwrite(1, right, z := Tensor("z", (4, 3), []))
    aliases.view(x, left, partial(columns, 0, 3))
    aliases.view(x, right, partial(columns, second_start, second_start + 3))
    return z.place


def test_disjoint_columns_are_both_overwritten():
    assert two_overwritten_slices(3) == Layout((4, 3), (6, 1), 3)


def test_overlapping_columns_are_not():
    with pytest.raises(Refused, match="another step overwrites left"):
        two_overwritten_slices(2)


def test_a_view_cannot_connect_a_write_to_a_protected_tensor():
    with pytest.raises(Refused, match="x is an anchor"):
        two_overwritten_slices(3, protected="x is an anchor")


def test_a_broadcast_cannot_merge_parts_that_were_written_apart():
    aliases = Aliases(Orderings())
    wide, left = Tensor("wide", (4, 6), []), Tensor("left", (4, 1), [0])
    aliases.view(wide, left, partial(columns, 0, 1))
    aliases.overwrite(0, left, Tensor("y", (4, 1), []))
    with pytest.raises(Refused, match="some element twice"):
        aliases.view(Tensor("x", (4, 1), []), wide, lambda _: Layout((4, 6), (1, 0)))


def test_rolling_back_leaves_no_trace():
    orderings = Orderings()
    aliases = Aliases(orderings)
    whole, part = Tensor("whole", (4, 6), [7]), Tensor("part", (4, 3), [5])
    aliases.gather(part, whole, partial(columns, 3, 6))
    aliases.overwrite(5, part, result := Tensor("result", (4, 3), []))
    assert orderings == [(7, 5)]
    assert result.place == Layout((4, 3), (6, 1), 3)
    aliases.roll_back()
    assert orderings == []
    assert part.place == result.place == Layout.dense((4, 3))
    assert len({whole.storage, part.storage, result.storage}) == 3
