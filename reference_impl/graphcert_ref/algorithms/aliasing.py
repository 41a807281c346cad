"""Let tensors share memory, one proposal at a time, while every read still sees its own value.

Tensors that share a buffer form a `Storage`: a tree in which each layout is derived from its
parent's. Those that are joined by views alone also hold the same data, and form one `_Contents`.
Overwriting a tensor ends the life of each overlapping tensor of the same contents, so all their
readers must run first. Older contents need no check, as their own overwrite came earlier still.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from graphcert_ref.algorithms.regions import may_repeat, overlap, reshaped
from graphcert_ref.ir.memory import Layout

Derive = Callable[[Layout], Layout | None]
_Item = TypeVar("_Item")

_MOST_TENSORS_RELAID = 64
_CHECKS_PER_READ = 64
"""With these two limits the work is linear in the graph, however its views are nested."""


class Refused(Exception):
    """Why a proposal cannot stand."""


class Precedence(Protocol):
    def require(self, reader: int, writer: int, tensor: str) -> Callable[[], object] | None:
        """Order two steps and return how to undo that, if anything changed; or raise `Refused`."""


class Tensor:
    """`protected` says why it must never be overwritten. `pinned` memory cannot move. A `dense`
    tensor must stay row-major with no gaps."""

    __slots__ = (
        "children",
        "contents",
        "dense",
        "layout",
        "name",
        "protected",
        "readers",
        "storage",
    )

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        readers: Sequence[int],
        protected: str | None = None,
        pinned: bool = False,
        dense: bool = False,
    ) -> None:
        self.dense = dense
        self.name, self.readers, self.protected = name, readers, protected
        self.layout = Layout.dense(shape)
        self.children: list[tuple[Tensor, Derive]] = []
        self.storage = Storage(self, pinned)
        self.contents = _Contents(self)

    @property
    def place(self) -> Layout:
        """Its layout from the start of its buffer."""
        shape, strides, offset = self.layout
        return Layout(shape, strides, offset - self.storage.owner.layout.offset)


class Storage:
    """A buffer, which its `owner` fills in row-major order."""

    __slots__ = ("members", "owner", "pinned")

    def __init__(self, owner: Tensor, pinned: bool) -> None:
        self.owner, self.pinned, self.members = owner, pinned, [owner]


class _Contents:
    __slots__ = ("checks_left", "members", "writes")

    def __init__(self, tensor: Tensor) -> None:
        self.members = [tensor]
        self.writes: list[tuple[int, Tensor]] = []
        self.checks_left = _CHECKS_PER_READ * (1 + len(tensor.readers))


class Aliases:
    """Make any number of changes, and then `commit` them. After `Refused`, call `roll_back`."""

    def __init__(self, precedence: Precedence) -> None:
        self._precedence = precedence
        self._journal: list[Callable[[], object]] = []

    def commit(self) -> None:
        self._journal.clear()

    def roll_back(self) -> None:
        while self._journal:
            self._journal.pop()()

    def view(self, source: Tensor, result: Tensor, derive: Derive) -> None:
        """`result` is the part of `source` that `derive` picks."""
        if result.storage.owner is result:
            self._attach(source, result, derive)
            # Its parts were taken to be distinct when those writes were checked.
            if result.contents.writes and may_repeat(result.layout):
                raise Refused(f"{result.name} would hold some element twice, and is overwritten")
        elif derive(Layout.dense(source.layout.shape)) == Layout.dense(result.layout.shape) and (
            _size(source) == _size(result)
        ):
            self._move_into(source, result, lambda layout: layout)
        else:
            raise Refused(f"{result.name} already has its place in {result.storage.owner.name}")
        self._share_contents(source.contents, result.contents)

    def gather(self, part: Tensor, whole: Tensor, slot: Derive) -> None:
        """`part` is produced inside `whole`, and lives on there."""
        self._move_into(part, whole, slot)
        self._share_contents(part.contents, whole.contents)

    def surround(self, step: int, part: Tensor, whole: Tensor, slot: Derive) -> None:
        """`part` is produced inside `whole`, and `step` then writes all of `whole`."""
        self._write(step, part)
        self._move_into(part, whole, slot)

    def overwrite(self, step: int, source: Tensor, result: Tensor) -> None:
        """`step` writes `result` over `source`, which has as many elements."""
        if may_repeat(source.layout):
            raise Refused(f"{source.name} holds some element twice")
        self._write(step, source)
        if result.storage.owner is result:
            self._attach(source, result, partial(_writable, result.layout.shape))
        else:
            self._move_into(source, result, lambda layout: layout)

    def update(self, step: int, source: Tensor, result: Tensor) -> None:
        """An overwrite that is a given, and already follows the other readers of `source`."""
        source.contents.writes.append((step, source))
        self._attach(source, result, partial(_writable, result.layout.shape))

    def _write(self, step: int, target: Tensor) -> None:
        contents = target.contents
        self._check([(step, target)], contents)
        self._extend(contents.writes, [(step, target)])

    def _check(self, writes: list[tuple[int, Tensor]], contents: _Contents) -> None:
        """Order the readers of `contents` before those of `writes` that would spoil it."""
        for step, target in writes:
            self._spend(contents, len(contents.members) + len(contents.writes), target)
            for _, other in contents.writes:
                if overlap(target.layout, other.layout):
                    raise Refused(other.protected or f"another step overwrites {other.name}")
            spoiled = [t for t in contents.members if overlap(target.layout, t.layout)]
            for tensor in spoiled:
                if tensor.protected:
                    raise Refused(tensor.protected)
            for tensor in spoiled:
                self._spend(contents, len(tensor.readers), target)
                for reader in tensor.readers:
                    if reader != step:
                        if undo := self._precedence.require(reader, step, tensor.name):
                            self._journal.append(undo)
                    elif tensor is not target:
                        raise Refused(f"one step would read {tensor.name} and write {target.name}")

    @staticmethod
    def _spend(contents: _Contents, checks: int, target: Tensor) -> None:
        if checks > contents.checks_left:
            raise Refused(f"{target.name} has too many aliases and readers to check")
        contents.checks_left -= checks

    def _share_contents(self, first: _Contents, second: _Contents) -> None:
        self._check(second.writes, first)
        self._check(first.writes, second)
        small, large = sorted((first, second), key=lambda contents: len(contents.members))
        self._extend(large.members, small.members)
        self._extend(large.writes, small.writes)
        self._set(large, "checks_left", large.checks_left + small.checks_left)
        for tensor in small.members:
            self._set(tensor, "contents", large)

    def _move_into(self, tensor: Tensor, host: Tensor, slot: Derive) -> None:
        """Give up the whole buffer of `tensor`, for a part of `host`."""
        owner = tensor.storage.owner
        if tensor.storage.pinned:
            raise Refused(f"{tensor.name} lies in stored memory, which cannot move")
        if _size(tensor) != _size(owner) or not tensor.layout.is_dense:
            raise Refused(f"{tensor.name} already has its place in {owner.name}")
        shape = owner.layout.shape
        self._attach(host, owner, lambda layout: (part := slot(layout)) and _writable(shape, part))

    def _attach(self, parent: Tensor, owner: Tensor, derive: Derive) -> None:
        """Hang the storage that `owner` fills under `parent`."""
        inner, outer = owner.storage, parent.storage
        if inner is outer:
            raise Refused(f"{owner.name} and {parent.name} already share a buffer")
        layout = _derived(owner, derive, parent.layout)
        small, large = inner, outer
        if layout.is_dense:  # the whole tree just shifts, so move whichever side is smaller
            shift = layout.offset - owner.layout.offset
            if len(inner.members) > len(outer.members):
                small, large, shift = outer, inner, -shift
                self._set(large, "owner", outer.owner)
                self._set(large, "pinned", outer.pinned)
            for tensor in small.members if shift else ():
                shape, strides, offset = tensor.layout
                self._set(tensor, "layout", Layout(shape, strides, offset + shift))
        elif len(inner.members) > _MOST_TENSORS_RELAID:
            raise Refused(f"too many tensors rely on the layout of {owner.name}")
        else:
            pending = [(owner, layout)]
            while pending:
                tensor, layout = pending.pop()
                self._set(tensor, "layout", layout)
                pending += [(t, _derived(t, rule, layout)) for t, rule in tensor.children]
        self._extend(parent.children, [(owner, derive)])
        self._extend(large.members, small.members)
        for tensor in small.members:
            self._set(tensor, "storage", large)

    def _set(self, target: object, field: str, value: object) -> None:
        self._journal.append(partial(setattr, target, field, getattr(target, field)))
        setattr(target, field, value)

    def _extend(self, items: list[_Item], more: Sequence[_Item]) -> None:
        self._journal.append(partial(items.__delitem__, slice(len(items), None)))
        items += more


def _size(tensor: Tensor) -> int:
    return math.prod(tensor.layout.shape)


def _writable(shape: tuple[int, ...], layout: Layout) -> Layout | None:
    return None if may_repeat(layout) else reshaped(shape, layout)


def _derived(tensor: Tensor, derive: Derive, source: Layout) -> Layout:
    if (layout := derive(source)) is None:
        raise Refused(f"no strides would describe {tensor.name}")
    if tensor.dense and not layout.is_dense:
        raise Refused(f"{tensor.name} must stay row-major")
    return layout
