"""The model's inputs, and checking shapes and feeds against them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from graphcert.interface import BadInput, Request
from graphcert.interface.errors import unknown_name
from graphcert_ref.importer.model import initializers_of
from graphcert_ref.importer.schemas import to_type
from graphcert_ref.ir import Shape, Type
from graphcert_ref.ops.foreign import OPAQUE


class Input:
    def __init__(self, info: ValueInfoProto, has_default: bool) -> None:
        self.name, self.has_default = info.name, has_default
        self.type = to_type(info.type)
        self.is_optional = info.type.HasField("optional_type")
        tensor = info.type.tensor_type
        self.dims: list[int | str] | None = None
        if tensor.HasField("shape"):
            self.dims = [
                d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
                for d in tensor.shape.dim
            ]
        if min(self.type.shape or (0,)) < 0:
            self.type = Type(self.type.dtype, None)

    def with_shape(self, shape: Shape) -> Type:
        dims = self.dims
        if min(shape, default=0) < 0 or not (
            dims is None
            or (
                len(dims) == len(shape)
                and all(isinstance(d, str) or d == n for d, n in zip(dims, shape, strict=True))
            )
        ):
            raise BadInput(f"input {self.name!r} has shape {dims}, so it cannot be {list(shape)}")
        return Type(self.type.dtype, shape)


class Inputs:
    def __init__(self, model: ModelProto, request: Request) -> None:
        defaults = initializers_of(model.graph)
        self._inputs = {info.name: Input(info, info.name in defaults) for info in model.graph.input}
        self._leading = request.leading_shape
        for name in request.input_shapes.keys() - self._inputs:
            raise unknown_name("input", name, self._inputs)
        self.declared = self._declared(request.input_shapes)
        """The types that need no feeds to be known."""
        self.symbolic = [
            name for name, type in self.declared.items() if type.shape is None and type != OPAQUE
        ]

    def _declared(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Type]:
        types = {}
        for name, spec in self._inputs.items():
            if name in shapes and spec.type != OPAQUE:
                types[name] = spec.with_shape(tuple(map(int, shapes[name])))
            elif not spec.has_default:
                types[name] = spec.type
        return types

    def check(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Type], list[Any]]:
        """The type of one micro-batch of each feed, and the feeds in that order."""
        for name in feeds.keys() - self._inputs:
            raise unknown_name("input", name, self._inputs)
        types, contents = {}, []
        for name, spec in self._inputs.items():
            if name not in feeds and spec.has_default:
                continue
            if name not in feeds and not spec.is_optional:
                raise BadInput(f"input {name!r} is not fed")
            feed = feeds.get(name)
            if spec.type == OPAQUE:
                types[name] = OPAQUE
            else:
                feed = self._tensor(spec, feed)
                types[name] = spec.with_shape(feed.shape[len(self._leading) :])
            contents.append(feed)
        return types, contents

    def _tensor(self, spec: Input, feed: Any) -> Any:
        if not isinstance(feed, np.ndarray | np.generic):
            raise BadInput(f"input {spec.name!r} must be an array, not {type(feed).__name__}")
        if feed.dtype != spec.type.dtype:
            raise BadInput(f"input {spec.name!r} must be {spec.type.dtype}, not {feed.dtype}")
        if feed.shape[: len(self._leading)] != self._leading:
            raise BadInput(
                f"input {spec.name!r} has shape {list(feed.shape)}, but batches_per_step and "
                f"accumulation need it to start with {list(self._leading)}"
            )
        return np.asarray(feed)
