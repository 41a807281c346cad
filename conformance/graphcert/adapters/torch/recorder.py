"""Watches every operator that torch dispatches, and the storage that each reads and writes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from msgspec.structs import replace
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from graphcert.adapters.torch.framework import Torch, dtype_name
from graphcert.adapters.translation.framework import Tensor, Tensors
from graphcert.interface import Array, Buffer, Executed, Graph, Place, Plan, Step, Value
from graphcert.interface.plan import Role, ValueKind

# Autograd's and checkpoint's own bookkeeping, which gives back the same elements.
_BOOKKEEPING = ("aten.detach", "aten.lift_fresh", "aten._local_scalar_dense")


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._recorder.record(func, _tensors((args, kwargs)), _tensors(result))
        return result


class Recorder(Torch):
    """The record of one micro-batch. Values are numbered until `plan` gives them their names."""

    def __init__(self, node_names: Sequence[str], micro_batch: int) -> None:
        super().__init__()
        self.trace: list[Executed] = []
        self._node_names, self._micro_batch = node_names, micro_batch
        self._steps: list[Step] = []
        self._values: dict[str, Value] = {}
        self._buffers: dict[str, Buffer] = {}
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._anchors: dict[str, str] = {}
        # A weak reference keeps a storage's address from being used again, but not its memory.
        self._storages: dict[StorageWeakRef, str] = {}
        self._contents: dict[str, dict[Value, str]] = {}
        """For each buffer, the values that it holds now. The first is the one that was written."""
        self._role: Role = "forward"
        self._node: int | None = None
        self._autograd_nodes: dict[int, int] = {}

    @contextmanager
    def phase(self, role: Role) -> Iterator[None]:
        self._role = role
        with _Watcher(self):
            yield

    @contextmanager
    def scope(self, node: int, recomputed: bool) -> Iterator[None]:
        self._node, first = node, torch.autograd._get_sequence_nr()
        try:
            with super().scope(node, recomputed):
                yield
        finally:
            self._node = None
        self._autograd_nodes |= dict.fromkeys(range(first, torch.autograd._get_sequence_nr()), node)

    def tensor(self, array: Array, name: str = "") -> Tensor:
        x = super().tensor(array)
        self.declare({name: x}, "constant")
        return x

    def named(self, name: str, x: Tensor, recomputed: bool) -> Tensor:
        if self._role == "forward":
            self._name(self._read(x), name)
        return x

    def declare(self, tensors: Tensors, kind: ValueKind) -> None:
        """Say what the tensors are that exist before the step."""
        for name, x in tensors.items():
            value = self._read(x)
            self._values[value] = replace(self._values[value], kind=kind)
            self._name(value, name)
        self.persist(tensors, kind != "input")

    def persist(self, tensors: Tensors, persistent: bool = True) -> None:
        for buffer in map(self._buffer, tensors.values()):
            self._buffers[buffer] = replace(self._buffers[buffer], persistent=persistent)

    def adopt(self, moments: Tensors) -> None:
        """A first step makes the optimizer's counters outside the dispatcher. They are state."""
        self.persist(moments)
        buffers = set(map(self._buffer, moments.values()))
        for name, value in self._values.items():
            if value.kind == "constant" and value.place and value.place.buffer in buffers:
                self._values[name] = replace(value, kind="state")

    def hand_back(self, anchors: Tensors) -> None:
        self._anchors = {name: self._read(x) for name, x in anchors.items()}

    def record(self, func: Any, operands: list[Tensor], results: list[Tensor]) -> None:
        op = str(func.overloadpacket)
        if op in _BOOKKEEPING or not results:
            return
        reads = [self._read(x) for x in operands]
        shared = bool({*map(self._buffer, operands)} & {*map(self._buffer, results)})
        is_view = shared and not (
            func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        )
        role, origins = self._attribution()
        for x in () if is_view else results:
            self._contents[self._buffer(x)].clear()
        writes = [self._add(x, "gradient" if role == "gradient" else "activation") for x in results]
        self._steps.append(Step(op, role, origins, reads, writes, "view" if is_view else "compute"))
        self.trace.append(Executed(op, role, origins, self._micro_batch, inplace=shared))

    def plan(self) -> Plan:
        def named(values: Sequence[str]) -> list[str]:
            return [self._names.get(value, value) for value in values]

        steps = [replace(s, reads=named(s.reads), writes=named(s.writes)) for s in self._steps]
        values = dict(zip(named([*self._values]), self._values.values(), strict=True))
        anchors = dict(zip(self._anchors, named([*self._anchors.values()]), strict=True))
        inputs = [name for name, value in values.items() if value.kind == "input"]
        return Plan(
            [Graph("main", steps, inputs, [*anchors.values()])], values, self._buffers, anchors
        )

    def _attribution(self) -> tuple[Role, list[str]]:
        """A node that is evaluated during the backward pass is being recomputed."""
        role, node = self._role, self._node
        if node is not None:
            role = "recompute" if role == "gradient" else role
        elif role == "forward":
            role = "other"
        elif running := torch._C._current_autograd_node():
            node = self._autograd_nodes.get(running._sequence_nr())
        return role, [] if node is None else [*filter(None, [self._node_names[node]])]

    def _buffer(self, x: Tensor) -> str:
        storage = x.untyped_storage()
        buffer = self._storages.setdefault(StorageWeakRef(storage), f"storage{len(self._storages)}")
        if buffer not in self._buffers:
            self._buffers[buffer], self._contents[buffer] = Buffer(storage.nbytes()), {}
        return buffer

    def _describe(self, x: Tensor) -> Value:
        size = x.element_size()
        strides = tuple(size * stride for stride in x.stride())
        place = Place(self._buffer(x), size * x.storage_offset(), strides)
        return Value(dtype_name(x), tuple(x.shape), place=place)

    def _add(self, x: Tensor, kind: ValueKind) -> str:
        name, value = f"%{len(self._values)}", self._describe(x)
        self._values[name] = replace(value, kind=kind)
        self._contents[self._buffer(x)][value] = name
        return name

    def _read(self, x: Tensor) -> str:
        held: Mapping[Value, str] = self._contents[self._buffer(x)]
        if known := held.get(self._describe(x)):
            return known
        if not held:
            return self._add(x, "constant")
        source, view = next(iter(held.values())), self._add(x, "activation")
        self._steps.append(Step("alias", "other", (), [source], [view], "view"))
        return view

    def _name(self, value: str, name: str) -> None:
        if name and value not in self._names and name not in self._taken:
            self._names[value] = name
            self._taken.add(name)
