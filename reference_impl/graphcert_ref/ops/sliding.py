"""ONNX's attributes for a sliding window, to and from a `Window`."""

from dataclasses import replace
from typing import Any

import msgspec

from graphcert_ref.ir import Shape
from graphcert_ref.kernels.windows import Window
from graphcert_ref.ops.definition import Op
from graphcert_ref.ops.kinds import one_of
from graphcert_ref.ops.source import Source

# With automatic padding, whether the odd cell goes in front.
_ODD_IN_FRONT = {"NOTSET": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


class Sliding(Op, frozen=True):
    """An op with a `window` field, which it shows as ONNX's attributes."""

    def attributes(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        window = fields.pop("window")
        return fields | {
            "kernel_shape": window.kernel,
            "strides": window.strides,
            "dilations": window.dilations,
            "pads": tuple(max(n, 0) for n in window.before + window.after),
        }


def _per_axis(source: Source, name: str, default: int, repeats: int = 1) -> tuple[int, ...]:
    count = (source[0].ndim - 2) * repeats
    given: tuple[int, ...] = source.attributes.get(name) or (default,) * count
    if count < 1 or len(given) != count or min(given) < default:
        raise ValueError(f"{name}={list(given)} does not suit an input of rank {source[0].ndim}")
    return given


def _unplaced(source: Source, kernel: Shape) -> Window:
    """The window with no padding, at one position."""
    if _per_axis(source, "kernel_shape", 1) != kernel and "kernel_shape" in source.attributes:
        raise ValueError(f"kernel_shape differs from the weights' {list(kernel)}")
    rank = len(kernel)
    strides, dilations = _per_axis(source, "strides", 1), _per_axis(source, "dilations", 1)
    return Window(source[0].shape[2:], (1,) * rank, kernel, strides, dilations, (0,) * rank)


def read_pads(source: Source, window: Window) -> list[tuple[int, int]]:
    """For each axis, the padding before and after."""
    odd_in_front = one_of(source, "auto_pad", _ODD_IN_FRONT)
    if odd_in_front is None:
        return _explicit_pads(source)
    axes = zip(window.inputs, window.spans, window.strides, strict=True)
    totals = [max((-(-n // stride) - 1) * stride + span - n, 0) for n, span, stride in axes]
    return [_halves(total, odd_in_front) for total in totals]


def _explicit_pads(source: Source) -> list[tuple[int, int]]:
    pads = _per_axis(source, "pads", 0, repeats=2)
    if source.attributes.get("auto_pad") == "VALID":
        pads = (0,) * len(pads)
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def _halves(total: int, odd_in_front: bool) -> tuple[int, int]:
    before = (total + odd_in_front) // 2
    return before, total - before


def read_window(source: Source, kernel: Shape) -> Window:
    window = _unplaced(source, kernel)
    pads, outputs = read_pads(source, window), []
    for n, span, stride, (before, after) in zip(
        window.inputs, window.spans, window.strides, pads, strict=True
    ):
        room = n + before + after - span
        count = room // stride + 1
        # The extra window of ceil_mode must still start before the padding at the end.
        if source.attributes.get("ceil_mode"):
            count = -(-room // stride) + 1
            count -= (count - 1) * stride >= n + before
        if count < 0:
            raise ValueError(f"the kernel {list(kernel)} is larger than the padded input")
        outputs.append(count)
    return replace(window, outputs=tuple(outputs), before=tuple(before for before, _ in pads))


def read_transposed_window(source: Source) -> Window:
    """The window of the convolution whose data gradient a ConvTranspose is."""
    window = replace(_unplaced(source, source[1].shape[2:]), outputs=source[0].shape[2:])
    extra = _per_axis(source, "output_padding", 0)
    reach = [n + more for n, more in zip(window.unpadded().inputs, extra, strict=True)]
    odd_in_front = one_of(source, "auto_pad", _ODD_IN_FRONT)
    sizes = source.attributes.get("output_shape", ())[-len(reach) :]
    if not sizes and odd_in_front is not None:
        sizes = [n * stride for n, stride in zip(window.outputs, window.strides, strict=True)]
    if sizes:
        totals = [max(n - size, 0) for n, size in zip(reach, sizes, strict=True)]
        pads = [_halves(total, odd_in_front is not False) for total in totals]
    else:
        pads = _explicit_pads(source)
        sizes = [n - sum(both) for n, both in zip(reach, pads, strict=True)]
    if min(sizes) < 0:
        raise ValueError("the pads are larger than the output")
    return replace(window, inputs=tuple(sizes), before=tuple(before for before, _ in pads))
