"""Training an ONNX model that has no loss of its own, and getting the trained model back."""

from collections.abc import Mapping
from math import prod
from typing import Any, Literal, get_args

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from graphcert.interface import Array, BadInput, Optimizer, Request
from graphcert.interface.errors import unknown_name
from graphcert.interface.models import graphs_of
from graphcert_ref.engines import EngineName
from graphcert_ref.importer.exporters import with_parameters_apart
from graphcert_ref.importer.model import ModelSource, open_model, opsets_of, to_dtype
from graphcert_ref.importer.weights import reasons_to_freeze
from graphcert_ref.ir import Names
from graphcert_ref.ir.node import is_float
from graphcert_ref.program import compile

Loss = Literal["cross_entropy", "mse", "l1"]
IGNORED_LABEL = -100
_FIRST_OPSET_WITH_LOSSES = 12


class Trainer:
    """Trains one output of a model towards targets. `print(trainer)` lists what it trains.

    `options` are further fields of the `Request`, such as `freeze` or `memory_budget`.
    """

    def __init__(
        self,
        model: ModelSource,
        loss: Loss,
        optimizer: Optimizer,
        *,
        output: str | None = None,
        class_axis: int | None = None,
        engine: EngineName = "auto",
        **options: Any,
    ) -> None:
        for name in options.keys() - set(Request.__struct_fields__):
            raise unknown_name("option", name, Request.__struct_fields__)
        self._model = with_parameters_apart(open_model(model))
        names = _names_of(self._model)
        self._target, self._loss = names.fresh("target"), names.fresh("loss")
        with_loss = _attach(self._model, loss, output, self._target, self._loss, class_axis)
        self._target_dtype = to_dtype(with_loss.graph.input[-1].type.tensor_type.elem_type)
        self._reasons = reasons_to_freeze(with_loss, self._loss)
        if options.get("trainable") is None:
            options["trainable"] = [name for name, why in self._reasons.items() if not why]
        options["anchors"] = [self._loss, *(options.get("anchors") or ())]
        request = Request(loss=self._loss, optimizer=optimizer, **options)
        self.program = compile(with_loss, request, engine=engine)
        if not self.trainable:
            raise BadInput(f"there is nothing to train:\n{self}")

    @property
    def trainable(self) -> list[str]:
        return self.program.trainable

    def step(self, feeds: Mapping[str, Array], target: ArrayLike) -> float:
        """Update the weights on one batch, and return its loss from before the update."""
        try:
            targets = np.asarray(target).astype(self._target_dtype, casting="same_kind", copy=False)
        except TypeError:
            raise BadInput(
                f"the target must be {self._target_dtype}, not {np.asarray(target).dtype}"
            ) from None
        losses = self.program.run({**feeds, self._target: targets})[self._loss]
        return float(np.mean(losses, dtype=np.float64))

    def model(self) -> ModelProto:
        """The model as it was given, with no loss, and with its weights as they are now."""
        return _with_weights(self._model, self.program.weights())

    def __str__(self) -> str:
        shapes = {tensor.name: list(tensor.dims) for tensor in self._model.graph.initializer}
        trained = set(self.trainable)
        numbers = sum(prod(shapes[name]) for name in trained)
        lines = [f"{len(trained)} weights to train, with {numbers:,} numbers"]
        for name, why in sorted(self._reasons.items(), key=lambda entry: entry[0] not in trained):
            verdict = "train" if name in trained else f"keep ({why or 'not selected'})"
            lines.append(f"  {name} {shapes[name]}: {verdict}")
        return "\n".join(lines)


def attach_loss(
    model: ModelSource,
    loss: Loss,
    *,
    output: str | None = None,
    target: str = "target",
    name: str = "loss",
    class_axis: int | None = None,
) -> ModelProto:
    """A copy with one more input, `target`, and one more output: the mean loss, called `name`.

    For cross-entropy, `output` holds logits and the target int64 class numbers. The classes are on
    the last axis, or on axis 1 if there are four or more, as in `[N, C, H, W]`. If a Softmax over
    the classes makes `output`, the logits are its operand.
    """
    return _attach(with_parameters_apart(open_model(model)), loss, output, target, name, class_axis)


def with_weights(model: ModelSource, weights: Mapping[str, Array]) -> ModelProto:
    """A copy that holds the result of `Program.weights()`."""
    model = open_model(model)
    stored = {tensor.name for tensor in model.graph.initializer}
    return _with_weights(
        model if stored >= weights.keys() else with_parameters_apart(model), weights
    )


def _with_weights(original: ModelProto, weights: Mapping[str, Array]) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(original)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, array in weights.items():
        if name not in tensors:
            raise unknown_name("initializer", name, tensors)
        old, new = tensors[name], numpy_helper.from_array(array, name)
        if (old.data_type, old.dims) != (new.data_type, new.dims):
            raise BadInput(f"{name!r} must be {to_dtype(old.data_type)} of shape {list(old.dims)}")
        old.CopyFrom(new)
    return model


def _names_of(model: ModelProto) -> Names:
    graphs = list(graphs_of(model.graph))
    given = [info.name for graph in graphs for info in graph.input]
    given += [tensor.name for graph in graphs for tensor in graph.initializer]
    return Names(given + [name for graph in graphs for node in graph.node for name in node.output])


def _attach(
    original: ModelProto,
    loss: Loss,
    output: str | None,
    target: str,
    name: str,
    class_axis: int | None,
) -> ModelProto:
    if loss not in get_args(Loss):
        raise unknown_name("loss", loss, get_args(Loss))
    model = _at_opset_with_losses(original)
    graph, names, result = model.graph, _names_of(model), _result(model, output)
    for wanted in (target, name):
        if names.fresh(wanted) != wanted:
            raise BadInput(f"the model already has a value called {wanted!r}; choose another name")
    nodes: list[NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        made = names.fresh(f"{name}/{op_type}")
        nodes.append(helper.make_node(op_type, inputs, [made], made, **attributes))
        return made

    def integers(values: list[int]) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def like_target(broadcast: str) -> str:
        """Fails if the target was stretched, as symbolic sizes would otherwise allow."""
        return add("Reshape", broadcast, add("Shape", target))

    targets = ValueInfoProto(name=target, type=result.type)
    if loss == "cross_entropy":
        dims = targets.type.tensor_type.shape.dim
        rank, axis = len(dims), _class_axis(len(dims), class_axis)
        del dims[axis]
        targets.type.tensor_type.elem_type = TensorProto.INT64
        scores, labels = _logits(model, result.name, rank, axis), target
        if axis != 1:
            others = [*range(axis), *range(axis + 1, rank)]
            shape = add("Gather", add("Shape", scores), integers(others))
            labels = add("Reshape", like_target(add("Expand", target, shape)), integers([-1]))
            scores = add("Flatten", add("Transpose", scores, perm=[*others, axis]), axis=rank - 1)
        add("SoftmaxCrossEntropyLoss", scores, labels, ignore_index=IGNORED_LABEL)
    else:
        error = like_target(add("Sub", result.name, target))
        error = add("Reshape", error, add("Shape", result.name))
        add(
            "ReduceMean",
            add("Mul", error, error) if loss == "mse" else add("Abs", error),
            keepdims=0,
        )
    nodes[-1].output[0] = name
    graph.node.extend(nodes)
    graph.input.append(targets)
    graph.output.append(helper.make_tensor_value_info(name, result.type.tensor_type.elem_type, []))
    return model


def _logits(model: ModelProto, output: str, rank: int, axis: int) -> str:
    """A classifier that ends in Softmax is trained on what goes into it."""
    producers = {name: node for node in model.graph.node for name in node.output}
    node = producers.get(output)
    while node is not None and node.op_type == "Identity":
        node = producers.pop(node.input[0], None)
    if node is None or node.op_type != "Softmax":
        return output
    flattens = opsets_of(model)[""] < 13  # everything from `axis` on is then one row
    first = next((a.i for a in node.attribute if a.name == "axis"), 1 if flattens else -1) % rank
    sizes = _result(model, output).type.tensor_type.shape.dim
    is_alone = not flattens or all(size.dim_value == 1 for size in sizes[first + 1 :])
    return node.input[0] if first == axis and is_alone else output


def _at_opset_with_losses(original: ModelProto) -> ModelProto:
    """Always a copy."""
    if opsets_of(original).get("", 0) >= _FIRST_OPSET_WITH_LOSSES:
        return _with_weights(original, {})
    try:
        return onnx.version_converter.convert_version(original, _FIRST_OPSET_WITH_LOSSES)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise BadInput(
            f"cannot raise the model to opset {_FIRST_OPSET_WITH_LOSSES}: {error}"
        ) from error


def _result(model: ModelProto, output: str | None) -> ValueInfoProto:
    """The value to train, with its type and rank."""
    outputs = [info.name for info in model.graph.output]
    if output is None and len(outputs) != 1:
        raise BadInput(f"say which `output` to train: the model has {', '.join(outputs) or 'none'}")
    name = output or outputs[0]
    info: ValueInfoProto | None = next(
        (info for info in model.graph.output if info.name == name), None
    )
    if info is None or not info.type.tensor_type.HasField("shape"):
        inferred = onnx.shape_inference.infer_shapes(model).graph
        known = {info.name: info for info in (*inferred.value_info, *inferred.output)}
        if name not in known:
            raise unknown_name("output", name, known)
        info = known[name]
    tensor = info.type.tensor_type
    if not tensor.HasField("shape") or not is_float(to_dtype(tensor.elem_type)):
        raise BadInput(f"{name!r} must be a float tensor whose rank the model declares")
    return info


def _class_axis(rank: int, given: int | None) -> int:
    axis = (1 if rank > 3 else -1) if given is None else given
    if not -rank <= axis < rank:
        raise BadInput(f"an output of rank {rank} has no class axis {axis}")
    return axis % rank
