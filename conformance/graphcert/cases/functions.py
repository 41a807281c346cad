"""`Scale` and `L1`: model-local functions in our own domain, with standard bodies."""

from onnx import AttributeProto, FunctionProto, NodeProto, helper

DOMAIN = "ai.graphcert"


def _times_attribute(value: str, attribute: str) -> list[NodeProto]:
    constant = helper.make_node("Constant", [], ["raw"])
    constant.attribute.add(name="value_float", type=AttributeProto.FLOAT, ref_attr_name=attribute)
    return [
        constant,
        helper.make_node("CastLike", ["raw", "x"], ["factor"]),
        helper.make_node("Mul", [value, "factor"], ["y"]),
    ]


def _function(name: str, nodes: list[NodeProto], attribute: str, opset: int) -> FunctionProto:
    imports = [helper.make_opsetid("", opset)]
    return helper.make_function(DOMAIN, name, ["x"], ["y"], nodes, imports, [attribute])


def scale_function(opset: int) -> FunctionProto:
    """`factor * x`."""
    return _function("Scale", _times_attribute("x", "factor"), "factor", opset)


def l1_function(opset: int, reduction: str) -> FunctionProto:
    """`scale * mean(|x|)`. A body cannot branch on an attribute, so a model has one reduction."""
    nodes = [helper.make_node("Abs", ["x"], ["size"])]
    if reduction != "none":
        op = {"mean": "ReduceMean", "sum": "ReduceSum"}[reduction]
        nodes.append(helper.make_node(op, ["size"], ["total"], keepdims=0))
    function = _function(
        "L1", nodes + _times_attribute(nodes[-1].output[0], "scale"), "scale", opset
    )
    function.attribute.append("reduction")
    return function
