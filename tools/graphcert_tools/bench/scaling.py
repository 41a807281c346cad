"""How the reference's compile time grows with the graph, with every default pass on."""

import random
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

import graphcert_ref
from graphcert.cases.graph_builder import DEFAULT_OPSET, IR_VERSION

_SIDE = 8
_UNARY = ("Relu", "Tanh", "Sigmoid", "Abs", "Exp", "Sin", "Softmax", "Transpose")


class Scaling(NamedTuple):
    nodes: tuple[int, ...]
    cpu_seconds: tuple[float, ...]

    @property
    def worst_growth(self) -> float:
        """The most that the time grows from one size to the next."""
        return max(after / before for before, after in pairwise(self.cpu_seconds))


def measure(sizes: tuple[int, ...] = (1_000, 10_000, 100_000)) -> dict[str, Scaling]:
    """By shape of graph. Each time is the least of three runs."""
    results = {}
    for name in _SHAPES:
        seconds = []
        for size in sizes:
            model = model_of(name, size)
            seconds.append(min(_compile_time(model) for _ in range(3)))
        results[name] = Scaling(sizes, tuple(seconds))
    return results


def _compile_time(model: ModelProto) -> float:
    start = time.process_time()
    program = graphcert_ref.compile(model)
    seconds = time.process_time() - start
    del program  # freeing it is not compiling
    return seconds


class _Nodes(list[NodeProto]):
    """The kit's builder infers every type, which would take longer than the compiler does."""

    def add(self, op_type: str, *operands: str, **attributes: Any) -> str:
        result = f"v{len(self)}"
        self.append(helper.make_node(op_type, operands, [result], f"n{len(self)}", **attributes))
        return result


def model_of(shape: str, size: int) -> ModelProto:
    """A graph of one of the measured shapes, with about `size` nodes."""
    nodes = _Nodes()
    result = _SHAPES[shape](nodes, size)
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [_SIDE] * 2) for n in ("x", result))
    weight = numpy_helper.from_array(np.eye(_SIDE, dtype=np.float32), "w")
    return helper.make_model(
        helper.make_graph(nodes, shape, [x], [y], [weight]),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", DEFAULT_OPSET)],
    )


def _chain(nodes: _Nodes, size: int) -> str:
    value = "x"
    for _ in range(size):
        value = nodes.add("Tanh", value)
    return value


def _fan(nodes: _Nodes, size: int) -> str:
    """Every branch reads the input, and all meet in one node."""
    branches = [nodes.add("LeakyRelu", "x", alpha=index / size) for index in range(size // 2)]
    return nodes.add("Sum", *(nodes.add("Tanh", branch) for branch in branches))


def _repeated(nodes: _Nodes, size: int) -> str:
    value = "x"
    while len(nodes) < size:
        query, key = nodes.add("MatMul", value, "w"), nodes.add("Tanh", value)
        scores = nodes.add("Softmax", nodes.add("MatMul", query, nodes.add("Transpose", key)))
        value = nodes.add("Add", nodes.add("MatMul", scores, value), value)
        value = nodes.add("Add", nodes.add("Relu", value), value)
    return value


def _unrepeated(nodes: _Nodes, size: int) -> str:
    rng = random.Random(0)
    value = "x"
    while len(nodes) < size:
        side = value
        for _ in range(rng.randint(1, 4)):
            side = nodes.add(rng.choice(_UNARY), side)
        other = nodes.add("MatMul", value, "w") if rng.random() < 0.5 else value
        value = nodes.add(rng.choice(("Add", "Mul", "Sub", "MatMul")), side, other)
    return value


_SHAPES: dict[str, Callable[[_Nodes, int], str]] = {
    "chain": _chain,
    "wide fan": _fan,
    "repeated blocks": _repeated,
    "unrepeated blocks": _unrepeated,
}
