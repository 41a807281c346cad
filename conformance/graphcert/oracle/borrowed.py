"""Ops that `onnx.reference` evaluates for the oracle, on float64 operands."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from graphcert.cases.data import is_float
from graphcert.interface import Array, Unsupported
from graphcert.oracle.real import STEP, Real
from graphcert.oracle.rounding import Sample, unit_roundoff

# Each element of a result is an element of an operand, chosen without looking at the floats.
_MOVES = {
    "CenterCropPad", "Compress", "Concat", "ConcatFromSequence", "Constant", "ConstantOfShape",
    "DepthToSpace", "Expand", "EyeLike", "Flatten", "Gather", "GatherElements", "GatherND",
    "Identity", "MaxUnpool", "Pad", "Reshape", "ReverseSequence", "ScatterElements", "ScatterND",
    "SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert", "Slice", "SpaceToDepth",
    "Split", "SplitToSequence", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu",
    "Unsqueeze", "Where",
}  # fmt: skip
_CHOOSES = frozenset({"Hardmax", "OneHot", "ThresholdedRelu", "TopK", "Unique", "Mod"})
# Their definition depends on the operands' own type.
_NATIVE = frozenset({"BitCast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear",
                     "QLinearConv", "QLinearMatMul", "Range", "NonMaxSuppression"})  # fmt: skip
_MAX_JACOBIAN = 20_000_000


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_leaves(function, item) for item in value]
    return None if value is None else function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def enter(value: Any, sample: Sample) -> Any:
    """Tensors of floats become `Real`; all others stay as they are."""

    def convert(array: Any) -> Any:
        array = np.asarray(array)
        if not is_float(array.dtype):
            return array
        real = Real(array, sample.rounding(array.dtype))
        return real.blur(0.0) if sample.least_unit > unit_roundoff(array.dtype) else real

    return map_leaves(convert, value)


def _data(value: Any) -> Any:
    return value.data if isinstance(value, Real) else value


def native(value: Any) -> Any:
    return value.data.astype(value.rounding.dtype) if isinstance(value, Real) else value


class Borrowed:
    def __init__(self, node: NodeProto, opsets: dict[str, int]) -> None:
        from onnx.reference import ReferenceEvaluator  # slow to import; a warm cache needs none

        alone = NodeProto()
        alone.CopyFrom(node)
        alone.input[:] = [f"in{at}" if name else "" for at, name in enumerate(node.input)]
        alone.output[:] = [f"out{at}" for at in range(len(node.output))]
        self._inputs = list(alone.input)
        # Given a bare node, the evaluator would take the newest version of its op.
        if node.op_type.endswith("uantizeLinear"):  # it lacks the first versions, which 19 extends
            opsets = opsets | {"": max(opsets[""], 19)}
        imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
        given = [name for name in alone.input if name]
        function = helper.make_function("", "f", given, list(alone.output), [alone], imports)
        self._evaluator = ReferenceEvaluator(function)
        self._op = node.op_type
        texts = {attribute.name: attribute.s for attribute in node.attribute}
        self._moves = self._op in _MOVES and texts.get("reduction", b"none") == b"none"
        self._resizes = self._op in ("Resize", "Upsample")
        if self._resizes and texts.get("mode", b"nearest") == b"nearest":
            self._moves = texts.get("coordinate_transformation_mode") != b"tf_crop_and_resize"
        self._jacobians: dict[tuple[int, int], list[Array]] = {}
        self._calls: Counter[Sample] = Counter()

    def __call__(self, sample: Sample, operands: list[Any]) -> list[Any]:
        self._calls[sample] += 1
        if self._resizes:  # the size of the result is rounded from the scales as they are stored
            operands = [operands[0], *map_leaves(native, operands[1:])]
        reals = [leaf for leaf in leaves(operands) if isinstance(leaf, Real)]
        if not reals:
            made = list(enter(self._run(operands), sample))
            return [made[0].blur(1.0)] if self._op.endswith("Window") else made
        if self._op in _NATIVE:
            return self._natively(sample, operands)
        results = self._run(map_leaves(_data, operands))
        floats = [leaf for leaf in leaves(results) if is_float(leaf.dtype)]
        if not floats:
            return results
        like = reals[-1] if self._op == "OneHot" else reals[0]
        if self._op == "EyeLike" and floats[0].dtype != np.float64:
            return list(enter(results, sample))
        pulls = self._moved(operands, reals) if self._moves else self._differenced(operands, reals)
        moved = self._moves or self._op in _CHOOSES
        number = iter(range(len(floats)))

        def wrap(result: Array) -> Any:
            if not is_float(result.dtype):
                return result
            data, at = result.astype(np.float64, copy=False), next(number)
            if not moved and sample.side:  # its inner sums are hidden: allow for typical terms
                finite = np.abs(data[np.isfinite(data)])
                data = like.rounding.blur(data, 2 * finite.mean() if finite.size else 0.0)
            each = [(real, partial(pulls, source, at)) for source, real in enumerate(reals)]
            return like.derive(data, *each, moved=moved)

        return list(map_leaves(wrap, results))

    def _run(self, operands: Sequence[Any]) -> list[Any]:
        feeds = {name: x for name, x in zip(self._inputs, operands, strict=True) if name}
        return list(map_leaves(np.asarray, self._evaluator.run(None, feeds, attributes={})))

    def _floats(self, operands: list[Any], replacements: Sequence[Array]) -> list[Array]:
        """The float results, with other numbers in the float operands."""
        given = iter(replacements)
        swapped = map_leaves(lambda x: next(given) if isinstance(x, Real) else x, operands)
        return [leaf for leaf in leaves(self._run(swapped)) if is_float(leaf.dtype)]

    def _natively(self, sample: Sample, operands: list[Any]) -> list[Any]:
        if "Quantize" in self._op and not _divides_exactly(*operands[:2]):
            operands = [operands[0].blur(0.0), *operands[1:]]
        results = enter(self._run(map_leaves(native, operands)), sample)
        if self._op == "DequantizeLinear" and not _divides_exactly(*operands[:2]):
            # Engines may take `q * scale + lowest`, which cancels terms as large as the range.
            steps = 2.0 ** min(8 * native(operands[0]).itemsize - 1, 15)
            reach = steps * np.abs(_data(operands[1]).astype(np.float64)).max(initial=0)
            return [results[0].blur(reach * results[0].rounding.wide_ratio)]
        exact = self._op == "BitCast"
        return [r * 1.0 if isinstance(r, Real) and not exact else r for r in results]

    def _moved(self, operands: list[Any], reals: list[Real]) -> Callable[..., Array]:
        """Run the op on the elements' own numbers, to learn where each one went."""
        starts = np.cumsum([1] + [real.data.size for real in reals])
        found: list[Array] = []

        def pull(source: int, result: int, dy: Array) -> Array:
            if not found:
                numbered = [
                    np.arange(start, start + real.data.size, dtype=np.float64).reshape(real.shape)
                    for start, real in zip(starts, reals, strict=False)
                ]
                # Constants that the op adds are told apart by not moving when the numbers do.
                shifted = self._floats(operands, [numbers + 1 for numbers in numbered])
                pairs = zip(self._floats(operands, numbered), shifted, strict=True)
                found.extend(np.where(b - a == 1, a, 0).astype(np.int64) for a, b in pairs)
            real, index = reals[source], found[result] - starts[source]
            index = np.where((index >= 0) & (index < real.data.size), index, real.data.size)
            return real.rounding.backward.scatter(dy, index, real.data.size).reshape(real.shape)

        return pull

    def _differenced(self, operands: list[Any], reals: list[Real]) -> Callable[..., Array]:
        # Slopes are dear, so perturbed samples reuse those from the exact sample's matching call.
        call = self._calls[reals[0].rounding.sample]

        def pull(source: int, result: int, dy: Array) -> Array:
            real = reals[source]
            jacobian = self._jacobian(operands, reals, (call, source), dy.size)[result]
            typical = np.abs(jacobian).mean() * np.abs(dy).sum() if jacobian.size else 0.0
            dx = real.rounding.backward.matmul(jacobian, dy.reshape(-1, 1))
            return real.rounding.backward.blur(dx, 2 * typical).reshape(real.shape)

        return pull

    def _jacobian(
        self, operands: list[Any], reals: list[Real], key: tuple[int, int], outputs: int
    ) -> list[Array]:
        """Central differences, element by element, for each float result."""
        values, source = [real.data for real in reals], key[1]
        if self._op == "GridSample" and source == 1:  # onnx.reference rounds the grid to float32
            raise Unsupported("the oracle cannot take differences by the grid of a GridSample")
        if key not in self._jacobians:
            x = values[source]
            if x.size * outputs > _MAX_JACOBIAN:
                raise Unsupported(f"the oracle cannot take differences of so large a {self._op}")
            rows = [[np.empty((0, y.size))] for y in self._floats(operands, values)]
            for element in range(x.size):
                step = np.zeros(x.shape)
                step.flat[element] = size = 10 * STEP * max(1.0, abs(x.item(element)))
                above, below = (
                    self._floats(operands, [*values[:source], moved, *values[source + 1 :]])
                    for moved in (x + step, x - step)
                )
                for row, high, low in zip(rows, above, below, strict=True):
                    row.append(np.where(high == low, 0, high - low).reshape(1, -1) / (2 * size))
            self._jacobians[key] = [np.concatenate(row) for row in rows]
        return self._jacobians[key]


def _divides_exactly(x: Real, step: Real | None = None) -> bool:
    """Whether `x / step` is exact, so that even a tie has only one right rounding."""
    return step is not None and bool((abs(np.frexp(_data(step).astype(float))[0]) == 0.5).all())
