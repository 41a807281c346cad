"""Ops that have no definition here, run by onnx.reference."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from graphcert.interface import Unsupported
from graphcert_ref.ops.foreign import OPAQUE, Foreign, Unrepeatable

RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Dropout",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


def by_position(node: NodeProto) -> NodeProto:
    """A copy without the names that tell equal nodes apart."""
    copy = NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
    copy.input.extend(name and f"input{i}" for i, name in enumerate(node.input))
    copy.output.extend(name and f"output{i}" for i, name in enumerate(node.output))
    return copy


def failing(node: NodeProto, problem: str) -> Foreign:
    """A node that is invalid for its operands, in a branch or loop body that may never run."""

    def fail(operands: Sequence[Any]) -> Sequence[Any]:
        raise ValueError(problem)

    return Unrepeatable(node.op_type, b"", 0, (OPAQUE,) * len(node.output), fail, problem)


class Borrowed:
    """Maps the operands that are present to the results that are named."""

    def __init__(self, node: NodeProto, opsets: Mapping[str, int]) -> None:
        self._node, self._opsets = node, dict(opsets)
        self._inputs = [name for name in node.input if name]

    @functools.cached_property
    def _evaluator(self) -> Any:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        inputs = [helper.make_empty_tensor_value_info(name) for name in self._inputs]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self._node.output if name]
        graph = helper.make_graph([self._node], "borrowed", inputs, outputs)
        return ReferenceEvaluator(graph, opsets=self._opsets)

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        op_type = self._node.op_type
        if op_type in _ON_OPTIONALS:
            return [_ON_OPTIONALS[op_type](*operands)]
        try:
            results = self._evaluator.run(None, dict(zip(self._inputs, operands, strict=False)))
        except (NotImplementedError, ImportError) as error:
            raise Unsupported(
                f"neither graphcert nor onnx.reference runs {op_type}: {error}"
            ) from None
        except (RuntimeError, TypeError, AssertionError) as error:
            raise ValueError(str(error.__cause__ or error)) from error
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]


def _element(optional: Any) -> Any:
    if optional is None:
        raise ValueError("the optional is empty")
    return optional


# Here an optional is its element or None, which onnx.reference does not keep to.
_ON_OPTIONALS: dict[str, Any] = {
    "Identity": lambda x: x,
    "Optional": lambda x=None: x,
    "OptionalGetElement": _element,
    "OptionalHasElement": lambda x=None: np.array(x is not None),
}
