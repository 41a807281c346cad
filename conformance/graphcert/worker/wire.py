"""Messages as bytes: a fixed prefix, a JSON header, and the raw data that it points into."""

import math
import struct
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np
import onnx

from graphcert.judge.observation import BackendError
from graphcert.worker.messages import Compile, Values

MAGIC = b"GCRT"
PREFIX = struct.Struct("<4sIQ")
MAX_HEADER_BYTES = 256 << 20
MAX_DATA_BYTES = 4 << 30
_ALIGNMENT = 16


class Malformed(BackendError):
    """The bytes are not a message, so nothing after them can be trusted either."""


class _Item(msgspec.Struct, frozen=True, tag_field="kind"):
    pass


class _Tensor(_Item, frozen=True, tag="tensor"):
    dtype: str
    shape: list[int]
    offset: int


class _Strings(_Item, frozen=True, tag="strings"):
    shape: list[int]
    items: list[str]


class _Sequence(_Item, frozen=True, tag="sequence"):
    items: "list[_Value]"


class _Map(_Item, frozen=True, tag="map"):
    items: "list[tuple[int | str, _Value]]"


_Value = _Tensor | _Strings | _Sequence | _Map | None


@cache
def _dtypes() -> dict[str, np.dtype[Any]]:
    known = map(onnx.helper.tensor_dtype_to_np_dtype, onnx.helper.get_all_tensor_dtypes())
    return {dtype.name: dtype for dtype in map(np.dtype, known) if not dtype.hasobject}


_dtype_name = cache(lambda dtype: dtype.name)  # numpy works the name out in Python each time


class _Packer:
    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.size = 0

    def add(self, data: bytes) -> int:
        offset, padding = self.size, -len(data) % _ALIGNMENT
        self.chunks += [data, bytes(padding)]
        self.size += len(data) + padding
        return offset

    def value(self, value: Any) -> _Value:
        if value is None:
            return None
        if isinstance(value, list | tuple):
            return _Sequence([self.value(item) for item in value])
        if isinstance(value, Mapping):
            return _Map([(key, self.value(item)) for key, item in value.items()])
        array = np.asarray(value)
        if array.dtype.kind in "OUS":
            return _Strings(list(array.shape), [_text(item) for item in array.flat])
        if array.dtype.byteorder == ">":
            array = array.astype(array.dtype.newbyteorder())
        return _Tensor(_dtype_name(array.dtype), list(array.shape), self.add(array.tobytes()))

    def plain(self, obj: Any) -> Any:
        if isinstance(obj, Values):
            return {str(name): self.value(value) for name, value in obj.by_name.items()}
        if isinstance(obj, onnx.ModelProto):
            data = obj.SerializeToString()
            return {"offset": self.add(data), "length": len(data)}
        return plain(obj)


def _text(item: object) -> str:
    if not isinstance(item, str | bytes):
        raise TypeError(f"it holds a {type(item).__name__}, where a numpy array belongs")
    return item.decode() if isinstance(item, bytes) else str(item)


def plain(obj: Any) -> Any:
    """For msgspec: the built-in form of things that pass for strings, numbers and dicts."""
    if isinstance(obj, np.generic | np.ndarray):
        return obj.tolist()
    if isinstance(obj, Mapping):
        return dict(obj)
    for kind in (str, int):
        if isinstance(obj, kind):
            return kind(obj)
    raise TypeError(f"a {type(obj).__name__} cannot be sent")


def _spell_infinities(obj: Any) -> Any:
    """JSON has no infinite numbers, but thresholds and priorities do."""
    if isinstance(obj, dict):
        return {key: _spell_infinities(item) for key, item in obj.items()}
    if isinstance(obj, float) and math.isinf(obj):
        return "Infinity" if obj > 0 else "-Infinity"
    return obj


def encode(message: msgspec.Struct) -> bytes:
    packer = _Packer()
    content: Any = message
    if isinstance(message, Compile):
        content = _spell_infinities(msgspec.to_builtins(message, enc_hook=packer.plain))
    header = msgspec.json.encode(content, enc_hook=packer.plain)
    return b"".join([PREFIX.pack(MAGIC, len(header), packer.size), header, *packer.chunks])


class Reader:
    """Reads messages of one type. `read(n)` gives exactly n bytes, or raises EOFError."""

    def __init__(self, kind: Any, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._data = b""
        self._unclaimed = 0
        self._decoder = msgspec.json.Decoder(kind, dec_hook=self._restore, strict=False)

    def next(self) -> Any:
        magic, header_size, data_size = PREFIX.unpack(self._read(PREFIX.size))
        if magic != MAGIC:
            raise Malformed(f"malformed message: it starts with {magic!r}, not {MAGIC!r}")
        if header_size > MAX_HEADER_BYTES or data_size > MAX_DATA_BYTES:
            raise Malformed(
                f"malformed message: {header_size} bytes of header and {data_size} of data are "
                f"announced, but the limits are {MAX_HEADER_BYTES} and {MAX_DATA_BYTES}"
            )
        header = self._read(header_size)
        self._data, self._unclaimed = self._read(data_size), data_size
        try:
            return self._decoder.decode(header)
        except (ValueError, OverflowError, RecursionError) as error:
            raise Malformed(f"malformed message: {str(error)[:500]}") from None
        finally:
            self._data = b""

    def _restore(self, kind: type, obj: Any) -> Any:
        if kind is Values:
            named = msgspec.convert(obj, dict[str, _Value])
            return Values({name: self._value(value) for name, value in named.items()})
        return onnx.ModelProto.FromString(bytes(self._claim(obj["offset"], obj["length"])))

    def _claim(self, offset: int, length: int) -> memoryview:
        # Counting the bytes stops a small message from unpacking to a huge one.
        self._unclaimed -= length
        if not 0 <= offset <= offset + length <= len(self._data) or self._unclaimed < 0:
            raise ValueError(f"bytes {offset} to {offset + length} overlap or lie outside the data")
        return memoryview(self._data)[offset : offset + length]

    def _value(self, value: _Value) -> Any:
        if value is None:
            return None
        if isinstance(value, _Sequence):
            return [self._value(item) for item in value.items]
        if isinstance(value, _Map):
            return {key: self._value(item) for key, item in value.items}
        if len(value.shape) > 64 or min(value.shape, default=0) < 0:
            raise ValueError(f"{value.shape[:64]} is not a shape")
        if isinstance(value, _Strings):
            return np.array(value.items, object).reshape(value.shape)
        if (dtype := _dtypes().get(value.dtype)) is None:
            raise ValueError(f"unknown dtype {value.dtype!r}")
        data = self._claim(value.offset, math.prod(value.shape) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(value.shape).copy()
