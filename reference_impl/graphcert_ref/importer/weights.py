"""Which initializers a request trains."""

from fnmatch import fnmatchcase

from onnx import ModelProto

from graphcert.interface import Request
from graphcert.interface.errors import unknown_name
from graphcert_ref.importer.model import to_dtype
from graphcert_ref.ir.node import is_float


def select_weights(model: ModelProto, request: Request) -> tuple[list[str], list[str]]:
    """The trainable initializers, and the running statistics that move in training."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    statistics = [
        name
        for node in model.graph.node
        if node.op_type == "BatchNormalization"
        for name in node.input[3:]
        if name in tensors
    ]

    def matching(patterns: list[str]) -> set[str]:
        found: set[str] = set()
        for pattern in patterns:
            names = (
                [pattern] if pattern in tensors else [n for n in tensors if fnmatchcase(n, pattern)]
            )
            if not names:
                raise unknown_name("initializer", pattern, tensors)
            found.update(names)
        return found

    if request.trainable is None:
        chosen = {n for n, t in tensors.items() if t.dims and is_float(to_dtype(t.data_type))}
    else:
        chosen = matching(list(request.trainable))
    chosen -= matching(list(request.freeze)) | set(statistics)
    return [name for name in tensors if name in chosen], statistics
