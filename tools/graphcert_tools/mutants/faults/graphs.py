"""Rewrites that fold, merge and remove nodes, and that work across scopes."""

from copy import deepcopy

import numpy as np
from onnx import NodeProto

from graphcert.interface.models import bodies, graphs_of, names_read
from graphcert.models import RANDOM_OPS, all_nodes
from graphcert_tools.mutants.rewriting import Editor, attribute, operand, rewrite


@rewrite(
    "folding/integers",
    floor_division="Integer Div is folded with Python's //, which rounds down.",
    fmod_unread="Mod is folded without reading fmod.",
    cast_rounds="A Cast of a float constant to an integer is folded by rounding.",
    half_up="Round is folded with halves going up, not to even.",
)
def fold_integers(m: Editor) -> None:
    for node in m.nodes("Div|Mod|Cast|Round"):
        values = [value for name in node.input if (value := m.constant(name)) is not None]
        if len(values) < len(node.input) or not all(v.all() for v in values[1:]):
            continue
        x, y, dtype = values[0], values[-1], m.dtype(node.output[0])
        match node.op_type, x.dtype.kind, dtype.kind:
            case "Div", "i", _:
                result = x // y if m.slips("floor_division") else (x - np.fmod(x, y)) // y
            case "Mod", "i" | "f", _:
                truncates = attribute(node, "fmod", 0) and not m.slips("fmod_unread")
                result = np.fmod(x, y) if truncates else x % y
            case "Cast", "f", "i" if np.isfinite(x).all():
                result = np.round(x) if m.slips("cast_rounds") else np.trunc(x)
            case "Round", "f", "f":
                result = np.floor(x + 0.5) if m.slips("half_up") else np.round(x)
            case _:
                continue
        m.bypass(node, m.store(np.asarray(result, dtype)))


@rewrite(
    "folding/shape",
    range_unread="Shape is folded without reading start and end.",
    unknown_is_one="Shape is folded with 1 for each unknown size.",
)
def fold_shape(m: Editor) -> None:
    for node in m.nodes("Shape"):
        if (dims := m.dims(node.input[0])) is not None:
            if not m.slips("range_unread"):
                dims = dims[attribute(node, "start") : attribute(node, "end")]
            if m.checks("unknown_is_one", None not in dims):
                m.bypass(node, m.store(np.array([1 if n is None else n for n in dims], np.int64)))


@rewrite(
    "folding/if",
    initializers_lost="The taken branch of a constant If moves out without its initializers.",
    default_condition="An If is folded on a condition that is only a default.",
)
def fold_if(m: Editor) -> None:
    for node in m.nodes("If"):
        condition = m.constant(node.input[0], m.slips("default_condition"))
        if condition is None:
            continue
        branch = deepcopy(attribute(node, "then_branch" if condition.item() else "else_branch"))
        if not m.slips("initializers_lost"):
            m.graph.initializer.extend(branch.initializer)
        links = [
            NodeProto(op_type="Identity", input=[inner.name], output=[outer])
            for inner, outer in zip(branch.output, node.output, strict=True)
        ]
        position = list(m.graph.node).index(node)
        del m.graph.node[position]
        for new in reversed([*branch.node, *links]):
            m.graph.node.insert(position, new)


@rewrite(
    "folding/dropout",
    training="Dropout is removed even in training mode.",
    mask_read="Dropout is removed, though its mask is read.",
)
def remove_dropout(m: Editor) -> None:
    for node in m.nodes("Dropout"):
        infers = m.checks("training", not operand(node, 2) or m.number(node.input[2]) is False)
        unread = not any(m.readers(mask) or m.is_output(mask) for mask in node.output[1:] if mask)
        if infers and m.checks("mask_read", unread):
            m.bypass(node, node.input[0])


@rewrite(
    "folding/dead-code",
    subgraph_reads="A node is dead if only a branch or loop body reads it.",
    nested_reads="A node is dead if only a subgraph of a subgraph reads it.",
    first_result="A node is dead if its first result is unread.",
)
def remove_dead_code(m: Editor) -> None:
    needed = {value.name for value in m.graph.output}
    for position, node in reversed(list(enumerate(m.graph.node))):
        if needed.isdisjoint(node.output[: 1 if m.slips("first_result") else None]):
            del m.graph.node[position]
        elif m.slips("subgraph_reads"):
            needed.update(node.input)
        elif m.slips("nested_reads"):
            needed.update(node.input, *(n.input for body in bodies(node) for n in body.node))
        else:
            needed.update(names_read(node))


@rewrite(
    "scopes/remove-identity",
    body_not_rewired="An Identity goes, and the subgraphs that read it are not rewired.",
)
def remove_identity(m: Editor) -> None:
    for node in m.nodes("Identity"):
        (old,), (new,) = node.output, node.input
        graphs = list(graphs_of(m.graph))
        leaves = any(value.name == old for graph in graphs for value in graph.output)
        if leaves:
            continue
        m.graph.node.remove(node)
        for graph in graphs[: 1 if m.slips("body_not_rewired") else None]:
            for reader in graph.node:
                reader.input[:] = [new if name == old else name for name in reader.input]


@rewrite(
    "scopes/function-attributes",
    first_call="Every call of a function gets the attributes of the first.",
    forwarded_by_name="A function passes an attribute on to another only if the names agree.",
)
def function_attributes(m: Editor) -> None:
    local = {(function.domain, function.name) for function in m.model.functions}
    first: dict[str, NodeProto] = {}
    for call in (node for node in all_nodes(m.model) if (node.domain, node.op_type) in local):
        references = [a for a in call.attribute if a.ref_attr_name]
        for renamed in references if m.slips("forwarded_by_name") else ():
            if renamed.ref_attr_name != renamed.name:
                call.attribute.remove(renamed)
        if m.slips("first_call") and not references:
            given = deepcopy(list(first.setdefault(call.op_type, call).attribute))
            del call.attribute[:]
            call.attribute.extend(given)


@rewrite(
    "duplicates/merge",
    floats_ignored="Nodes are merged though a float attribute differs.",
    lists_as_sets="Nodes are merged though a list attribute has another order.",
    strings_ignored="Nodes are merged though a string attribute differs.",
    bodies_ignored="Ifs and Loops are merged though their bodies differ.",
    tensors_by_type="Nodes are merged though a tensor attribute has other contents.",
    empty_operands="Nodes are merged though another optional operand is left out.",
    concat_commutes="Concats of the same operands are merged, in whatever order those come.",
    random="Random nodes with no seed are merged.",
)
def merge_duplicates(m: Editor) -> None:
    first: dict[object, NodeProto] = {}
    for node in m.graph.node:
        is_random = node.op_type in RANDOM_OPS or node.op_type == "Dropout"
        if node.domain or len(node.output) > 1 or not m.checks("random", not is_random):
            continue
        inputs = [name for name in node.input if name or not m.slips("empty_operands")]
        if node.op_type == "Concat" and m.slips("concat_commutes"):
            inputs.sort()
        attributes = deepcopy(list(node.attribute))
        for a in attributes:
            for field, slip in (("f", "floats"), ("s", "strings"), ("g", "bodies")):
                if m.slips(f"{slip}_ignored"):
                    a.ClearField(field)
            if m.slips("lists_as_sets"):
                a.ints.sort()
            if m.slips("tensors_by_type") and a.HasField("t"):
                a.t.CopyFrom(type(a.t)(data_type=a.t.data_type, dims=a.t.dims))
        key = (node.op_type, *inputs, *(a.SerializeToString() for a in attributes))
        if (twin := first.setdefault(key, node)) is not node:
            m.bypass(node, twin.output[0])
