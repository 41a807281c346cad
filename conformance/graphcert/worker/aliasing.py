"""Notices when a backend writes to arrays that belong to its caller."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphcert.interface import Array


def snapshot(value: Any) -> Any:
    """A deep copy, made of numpy arrays."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    return np.asarray(value).copy()


def arrays_in(value: Any) -> Iterator[Array]:
    """The numeric arrays inside a value, sharing its memory."""
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from arrays_in(item)
    elif value is not None and not (array := np.asarray(value)).dtype.hasobject:
        yield array


class Watch:
    """Remembers what some arrays hold."""

    def __init__(self) -> None:
        self._watched: list[tuple[str, Array, bytes]] = []

    def add(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._watched += [(name, array, array.tobytes()) for array in arrays_in(value)]

    def changed(self) -> list[str]:
        return [name for name, array, held in self._watched if array.tobytes() != held]

    def overwrite(self) -> list[str]:
        """Fill each array with other numbers, and name those that this changed by the way."""
        changed = []
        for name, array, held in self._watched:
            if array.tobytes() != held:
                changed.append(name)
            if array.flags.writeable and array.size and array.dtype.kind not in "US":
                # 0x41 turns a float zero into about 12, and 1 keeps a bool or an int4 valid.
                flipped = np.frombuffer(held, np.uint8) ^ (0x41 if array.itemsize > 1 else 1)
                array[...] = flipped.view(array.dtype).reshape(array.shape)
        self._watched = [(name, array, array.tobytes()) for name, array, _ in self._watched]
        return changed
