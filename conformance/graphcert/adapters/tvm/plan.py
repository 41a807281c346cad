"""Reads TVM's main function as its memory planner leaves it.

There, a kernel is called with its operands and then its results, and the next binding names those
results:

    storage = R.memory.alloc_storage(64)
    alloc = R.memory.alloc_tensor(storage, 0, (4, 4))
    matmul(x, x, alloc)
    lv = alloc
    relu_inplace(lv)
    lv1 = lv
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import tvm
from msgspec.structs import replace
from tvm import relax

from graphcert.adapters.tvm.sources import Source, bindings_of
from graphcert.interface import Buffer, Graph, Place, Plan, Step, Unsupported, Value
from graphcert.interface.plan import ValueKind


def _numbers(shape: Any) -> list[int]:
    if not isinstance(shape, relax.ShapeExpr) or not all(hasattr(n, "value") for n in shape.values):
        raise Unsupported("TVM plans memory only for static shapes")
    return [int(size) for size in shape.values]


def _describe(tensor: Any, kind: ValueKind = "activation") -> Value:
    if not isinstance(tensor.ty, relax.TensorType):
        raise Unsupported("the adapter reads only tensors in TVM's plan")
    return Value(str(tensor.ty.dtype), _numbers(tensor.ty.shape), kind)


class PlanReader:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._steps: list[Step] = []
        self._values: dict[str, Value] = {}
        self._buffers: dict[str, Buffer] = {}
        self._places: dict[Any, Place] = {}
        """Of the tensors that are allocated, and not yet written."""
        self._holds: dict[Any, list[str]] = {}
        """The values in each variable: one, or those of a tuple."""

    def read(self, main: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Plan:
        for name, parameter in zip(inputs, main.params, strict=True):
            self._holds[parameter] = [self._add(name, _describe(parameter, "input"))]
        bindings = iter(bindings_of(main))
        for binding in bindings:
            callee = getattr(binding.value, "op", None)
            if isinstance(callee, tvm.ir.GlobalVar):
                self._kernel(binding.value, next(bindings))
            elif callee is not None:
                self._builtin(binding.var, binding.value)
            else:
                self._holds[binding.var] = self._read(binding.value)
        if len(results := self._read(main.body.body)) != len(outputs):
            raise Unsupported("the adapter reads only tensors in TVM's plan")
        sites = Counter(step.op for step in self._steps if step.kind == "compute")
        shared = [Graph(kernel, []) for kernel, calls in sites.items() if calls > 1]
        steps = [
            replace(step, kind="call", callees=[step.op]) if sites[step.op] > 1 else step
            for step in self._steps
        ]
        anchors = dict(zip(outputs, results, strict=True))
        return Plan(
            [Graph("main", steps, inputs, results), *shared], self._values, self._buffers, anchors
        )

    def _builtin(self, variable: Any, call: Any) -> None:
        op, operands = getattr(call.op, "name", "a packed function"), call.args
        if op == "relax.memory.alloc_storage":
            self._buffers[f"%{variable.name}"] = Buffer(prod(_numbers(operands[0])))
        elif op == "relax.memory.alloc_tensor":
            self._places[variable] = Place(f"%{operands[0].name}", int(operands[1]))
        elif op == "relax.builtin.alloc_tensor":
            self._places[variable] = self._allocate(f"%{variable.name}", _describe(variable))
        elif op == "relax.reshape":
            reads = self._read(operands[0])
            value = replace(_describe(variable), place=self._values[reads[0]].place)
            self._record(Step("reshape", reads=reads, kind="view"), variable, [value])
        else:
            raise Unsupported(f"the adapter does not read {op} in TVM's plan")

    def _kernel(self, call: Any, naming: Any) -> None:
        results = naming.value.fields if isinstance(naming.value, relax.Tuple) else [naming.value]
        operands = [operand for operand in call.args if operand not in self._places]
        reads = [name for operand in operands for name in self._read(operand)]
        values = [
            replace(
                _describe(x),
                place=self._places.pop(x, None) or self._values[self._read(x)[0]].place,
            )
            for x in results
        ]
        self._record(Step(str(call.op.name_hint), reads=reads), naming.var, values)

    def _record(self, step: Step, variable: Any, values: list[Value]) -> None:
        source = self._sources.get(variable.name, Source(""))
        name = source.value if len(values) == 1 else ""
        writes = self._holds[variable] = [self._add(name, value) for value in values]
        self._steps.append(
            replace(step, origins=[source.node] if source.node else [], writes=writes)
        )

    def _read(self, expression: Any) -> list[str]:
        if isinstance(expression, relax.Tuple):
            return [name for field in expression.fields for name in self._read(field)]
        if isinstance(expression, relax.TupleGetItem):
            return [self._read(expression.tuple_value)[expression.index]]
        if expression not in self._holds:
            self._holds[expression] = [self._add("", _describe(expression, "constant"))]
        return self._holds[expression]

    def _add(self, name: str, value: Value) -> str:
        name = name if name and name not in self._values else f"%{len(self._values)}"
        self._values[name] = replace(value, place=value.place or self._allocate(name, value))
        return name

    def _allocate(self, name: str, value: Value) -> Place:
        size = np.dtype(value.dtype).itemsize * prod(value.shape or ())
        self._buffers[name] = Buffer(size, persistent=value.kind == "constant")
        return Place(name)
