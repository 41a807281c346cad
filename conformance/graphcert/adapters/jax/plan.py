"""Reads XLA's scheduled HLO and its buffer assignment.

An instruction's `op_name` holds the scopes that it was traced in, and so its node and its role.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphcert.adapters.jax.framework import SCOPE
from graphcert.interface import Buffer, Graph, Place, Plan, Step, Unsupported, Value
from graphcert.interface.plan import Role, ValueKind

UPDATE = "graphcert_update"

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"  (?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\](?:\{([\d,]*)\})?")
_ALLOCATION = re.compile(r"^allocation (\d+): size (\d+)(.*)\n((?: value.*\n)*)", re.MULTILINE)
_ASSIGNED = re.compile(r"<\d+ (\S+?)(?:\{\})? (?:\(phi\) )?@\d+> \(size=\d+,offset=(\d+)\)")
_DTYPES = {"pred": "bool", "bf": "bfloat", "f": "float", "s": "int", "u": "uint"}
_NOT_STEPS = ("parameter", "constant", "tuple")


@dataclass(frozen=True)
class Interface:
    """What the step's parameters and results are. Anchors are its last results."""

    stored: int
    """How many parameters, from the first, are weights and moments."""
    donated: int
    """Those, and the sums of gradients. XLA may put any value there after their last read."""
    anchors: Sequence[str]


class _Instruction(NamedTuple):
    name: str
    type: str
    op: str
    operands: str
    rest: str

    @property
    def reads(self) -> list[str]:
        return re.findall(r"%([^\s,]+)", self.operands)

    @property
    def scopes(self) -> str:
        found = re.search(r'op_name="([^";]*)', self.rest)
        return found[1] if found else ""

    @property
    def node(self) -> int | None:
        found = re.search(rf"{SCOPE}(\d+)", self.scopes)
        return int(found[1]) if found else None

    @property
    def work(self) -> tuple[int | None, str]:
        """The node, and the primitive of that node which it computes."""
        return self.node, self.scopes.rpartition("/")[2]


def read_plan(hlo: str, assignment: str, interface: Interface, nodes: Sequence[str]) -> Plan:
    computations = {}
    entry: list[_Instruction] = []
    for is_entry, name, text in _COMPUTATION.findall(hlo):
        computations[name] = [_Instruction(*found) for found in _INSTRUCTION.findall(text)]
        entry = computations[name] if is_entry else entry
    if not entry or any(i.type.startswith("(") for i in entry[:-1]):
        raise Unsupported("the adapter does not read XLA's loops and tuples")
    labeller = _Labeller([i for body in computations.values() for i in body], nodes)
    steps = []
    for instruction in (i for i in entry if i.op not in _NOT_STEPS):
        called = re.search(r"calls=%([^\s,]+)", instruction.rest)
        inner = computations[called[1]] if called else []
        body = list(dict.fromkeys(labeller.step(i) for i in inner if i.op not in _NOT_STEPS))
        step = labeller.step(instruction)
        steps.append(
            Step(
                instruction.op,
                step.role,
                sorted({node for part in (step, *body) for node in part.origins}),
                instruction.reads,
                [instruction.name],
                "view" if instruction.op == "bitcast" else "fused" if called else "compute",
                body=body,
            )
        )
    root = entry[-1]
    results = root.reads if root.op == "tuple" else [root.name]
    anchors = dict(
        zip(interface.anchors, results[len(results) - len(interface.anchors) :], strict=True)
    )
    values, buffers = _memory(entry, assignment, interface)
    inputs = [name for name, value in values.items() if value.kind == "input"]
    return Plan([Graph("main", steps, inputs, results)], values, buffers, anchors)


class _Labeller:
    def __init__(self, instructions: Sequence[_Instruction], nodes: Sequence[str]) -> None:
        self._nodes = nodes
        self._forward = {i.work for i in instructions if "transpose(" not in i.scopes}
        self._forward_nodes = {node for node, _ in self._forward}

    def step(self, instruction: _Instruction) -> Step:
        name = "" if instruction.node is None else self._nodes[instruction.node]
        return Step(instruction.op, self._role(instruction), (name,) if name else ())

    def _role(self, instruction: _Instruction) -> Role:
        if UPDATE in instruction.scopes:
            return "update"
        if "rematted_computation" in instruction.scopes:
            # XLA may merge a rerun with the first run, and keep either label. JAX also puts this
            # label on what only the gradient needs, such as a Relu's mask.
            if instruction.work in self._forward:
                return "recompute"
            return "gradient" if instruction.node in self._forward_nodes else "forward"
        if "transpose(" in instruction.scopes:
            return "gradient"
        return "other" if instruction.node is None else "forward"


def _memory(
    entry: Sequence[_Instruction], assignment: str, interface: Interface
) -> tuple[dict[str, Value], dict[str, Buffer]]:
    """Temporaries lie in one arena. Each stretch of it that XLA hands out is a buffer."""
    places, buffers = {}, {}
    sizes = {i.name: _value(i.type, "activation", None) for i in entry if i.op != "tuple"}
    for number, size, traits, held in _ALLOCATION.findall(assignment):
        parameter = re.search(r"parameter (\d+)", traits)
        stored = parameter and int(parameter[1]) < interface.stored
        for name, offset in _ASSIGNED.findall(held):
            if name in sizes and "preallocated-temp" in traits:
                extent = np.dtype(sizes[name].dtype).itemsize * int(
                    np.prod(sizes[name].shape or ())
                )
                buffers[name], places[name] = Buffer(extent, int(offset)), Place(name)
            elif name in sizes:
                buffers[number] = Buffer(int(size), persistent=bool(stored) or "constant" in traits)
                places[name] = Place(number, int(offset))
    values = {}
    for instruction in (i for i in entry if i.op != "tuple"):
        kind: ValueKind = "constant" if instruction.op == "constant" else "activation"
        if instruction.op == "parameter":
            kind = "state" if int(instruction.operands) < interface.donated else "input"
        if instruction.op == "bitcast" and instruction.reads[0] in places:
            places[instruction.name] = places[instruction.reads[0]]
        values[instruction.name] = _value(instruction.type, kind, places.get(instruction.name))
    return values, buffers


def _value(text: str, kind: ValueKind, place: Place | None) -> Value:
    """From a type such as `f32[4,8]{0,1}`, whose braces list the axes from the fastest on."""
    element, sizes, layout = _ARRAY.findall(text)[0]
    family = element.rstrip("0123456789")
    dtype = _DTYPES[family] + element.removeprefix(family)
    shape = [int(size) for size in sizes.split(",") if size]
    strides, stride = [0] * len(shape), np.dtype(dtype).itemsize
    for axis in (int(axis) for axis in layout.split(",") if axis):
        strides[axis], stride = stride, stride * shape[axis]
    return Value(dtype, shape, kind, place and Place(place.buffer, place.offset, strides))
