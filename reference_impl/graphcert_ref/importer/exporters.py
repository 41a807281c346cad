"""What exporters do to a model's parameters, and the traces that they leave.

They store buffers and folded constants as initializers too. They also keep just one of several
equal initializers, such as every fresh norm's ones, which training would then move as one.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto

from graphcert.interface import Request
from graphcert.interface.models import graphs_of, names_read
from graphcert_ref.importer.model import to_array, to_dtype
from graphcert_ref.ir import Names
from graphcert_ref.ir.node import is_float

_EXPORTERS = ("pytorch", "tf2onnx")
_WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "PRelu", "RNN"})

# What torch.export records: the program's inputs, each node's call, and what a fold started from.
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_CALL = "pkg.torch.onnx.fx_node"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
# The names of the tensors that exporters make up.
_MADE_UP = re.compile(r"onnx::\w+|val_\d+")


class Read(NamedTuple):
    node: NodeProto
    position: int

    @property
    def is_weight(self) -> bool:
        return self.node.op_type in _WEIGHTED

    @property
    def is_statistic(self) -> bool:
        return self.node.op_type == "BatchNormalization" and self.position >= 3

    @property
    def arguments(self) -> list[str]:
        """torch.export's names for the parameters of the call that the node came from."""
        return re.findall(r"%(p_\w+)", _note(self.node.metadata_props, _CALL))

    @property
    def layer(self) -> str:
        """The module that TorchScript named the node after, alike for each call of it, or ""."""
        return re.sub(r"_\d+(?=/)", "", self.node.name).rpartition("/")[0]


def _note(notes: Iterable[StringStringEntryProto], key: str) -> str:
    return next((note.value for note in notes if note.key == key), "")


def reads_of(graph: GraphProto) -> dict[str, list[Read]]:
    reads: dict[str, list[Read]] = {}
    for node in (node for inner in graphs_of(graph) for node in inner.node):
        for position, name in enumerate(node.input):
            reads.setdefault(name, []).append(Read(node, position))
    return reads


def _parameters(graph: GraphProto) -> dict[str, str]:
    """The module's name for each parameter, by torch.export's."""
    return dict(
        re.findall(r"(?m)^(\w+): PARAMETER target='(.*)'$", _note(graph.metadata_props, _SIGNATURE))
    )


def constants(model: ModelProto, reads: Mapping[str, Sequence[Read]]) -> dict[str, str]:
    """The initializers that were not parameters before the export, each with what it was."""
    graph = model.graph
    stored = [tensor.name for tensor in graph.initializer]
    if parameters := set(_parameters(graph).values()):
        notes = {info.name: info.metadata_props for info in graph.value_info}

        def is_parameter(name: str) -> bool:
            if origins := _note(notes.get(name, ()), _FOLDED_FROM):
                return not parameters.isdisjoint(re.findall(r"'([^']*)'", origins))
            # A tensor with no notes was made by a rewrite, such as folding a norm into a Conv.
            return name in parameters or (
                not notes.get(name) and any(r.is_weight and r.position for r in reads.get(name, ()))
            )

        return {name: "not a parameter in PyTorch" for name in stored if not is_parameter(name)}
    if model.producer_name not in _EXPORTERS:
        return {}
    found = {name: "a constant" for name in stored if re.search(r"Constant\w*_output_\d+$", name)}
    found |= dict.fromkeys(_frozen_norms(stored, reads), "a buffer of a frozen norm")
    return found | dict.fromkeys(_input_statistics(graph, reads), "it normalises an input")


def _frozen_norms(stored: Sequence[str], reads: Mapping[str, Sequence[Read]]) -> Iterator[str]:
    """Detectors write their backbone's norms out as arithmetic on four buffers."""
    for name in stored:
        uses = reads.get(name, ())
        if name.endswith("running_var") and uses and not any(use.is_statistic for use in uses):
            module = name.removesuffix("running_var")
            yield from (module + own for own in ("weight", "bias", "running_mean", "running_var"))


def _input_statistics(graph: GraphProto, reads: Mapping[str, Sequence[Read]]) -> set[str]:
    """What is only ever subtracted from, or divides, data that no weight has touched yet."""
    stored = {tensor.name for tensor in graph.initializer if is_float(to_dtype(tensor.data_type))}
    touched, found = set(stored), set()
    for node in graph.node:
        rescales = node.op_type in ("Sub", "Div") and touched.isdisjoint(node.input[:1])
        if rescales and (own := [n for n in node.input[1:] if n in stored and len(reads[n]) == 1]):
            found.update(own)
        elif not touched.isdisjoint(names_read(node)):
            touched.update(node.output)
    return found


def ready_to_train(model: ModelProto, request: Request) -> ModelProto:
    """An exporter's model with its parameters apart, unless the request names the very
    initializers to train. Any other model means what it says."""
    if request.optimizer is None or model.producer_name not in _EXPORTERS:
        return model
    stored = {tensor.name for tensor in model.graph.initializer}
    is_literal = request.trainable is not None and stored.issuperset(request.trainable)
    return model if is_literal else with_parameters_apart(model)


def with_parameters_apart(original: ModelProto) -> ModelProto:
    """A copy that computes the same, in which parameters that were only equal are separate."""
    model = ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    tensors = [t for t in graph.initializer if t.dims and is_float(to_dtype(t.data_type))]
    reads, results = reads_of(graph), {info.name for info in graph.output}
    taken = [tensor.name for tensor in graph.initializer] + [info.name for info in graph.input]
    names = Names([*taken, *(name for g in graphs_of(graph) for n in g.node for name in n.output)])
    parameters, infos = _parameters(graph), {info.name: info for info in graph.value_info}
    aliases = {node.output[0] for node in graph.node if node.op_type == "Identity"} - results
    replaced = set()
    fixed = constants(model, reads) if parameters else {}
    for tensor in tensors:
        if tensor.name in fixed and not any(read.arguments for read in reads.get(tensor.name, ())):
            continue
        direct = []
        for read in reads.get(tensor.name, []):
            alias = read.node.output[0]
            if alias not in aliases:
                direct.append(read)
            elif not _is_second_call(alias, reads.get(alias, []), reads[tensor.name]):
                _add_copy(graph, tensor, alias)
                replaced.add(alias)
        exported = model.producer_name in _EXPORTERS
        for group in _owners(tensor, direct, parameters, exported)[1:]:
            name = names.fresh(_name_for(tensor.name, group[0], parameters))
            _add_copy(graph, tensor, name)
            if tensor.name in infos and name not in parameters.values():
                graph.value_info.append(infos[tensor.name])
                graph.value_info[-1].name = name
            for node, position in group:
                node.input[position] = name
    for position in reversed(range(len(graph.node))):
        if not replaced.isdisjoint(graph.node[position].output):
            del graph.node[position]
    model.ir_version = max(model.ir_version, 4)  # before 4, each initializer had to be an input
    return model


def _add_copy(graph: GraphProto, tensor: TensorProto, name: str) -> None:
    graph.initializer.append(tensor)
    graph.initializer[-1].name = name


def _is_second_call(alias: str, its_reads: Sequence[Read], others: Sequence[Read]) -> bool:
    """TorchScript puts an Identity in the place of each tensor that it drops. If it made that
    tensor itself, by transposing a weight, it made one for each call of the layer."""
    layers = {read.layer for read in its_reads} - {""}
    return bool(_MADE_UP.fullmatch(alias)) and any(read.layer in layers for read in others)


def _owners(
    tensor: TensorProto, reads: Sequence[Read], parameters: Mapping[str, str], exported: bool
) -> list[list[Read]]:
    """The reads, grouped by the parameter that each stands for. The first group keeps the name."""
    if len(reads) < 2:
        return [list(reads)]
    array = to_array(tensor)
    is_uniform = bool(array.size and (array == array.flat[0]).all())
    groups: dict[Hashable, list[Read]] = {}
    for read in reads:
        owner: Hashable = None
        if read.arguments:
            owner = _argument(read)
        elif is_uniform and (exported or read.node.op_type.endswith("Normalization")):
            owner = (read.layer or read.node.output[0], read.position)
        groups.setdefault((owner, read.position if read.is_statistic else None), []).append(read)
    return sorted(
        groups.values(), key=lambda group: _name_for("", group[0], parameters) != tensor.name
    )


def _argument(read: Read) -> str:
    """A call's parameters are a weight and then, perhaps, a bias."""
    is_bias = read.position >= 2 or read.node.op_type == "Add"
    return read.arguments[-1 if is_bias else 0]


def _name_for(shared: str, read: Read, parameters: Mapping[str, str]) -> str:
    if not read.arguments or read.is_statistic or _MADE_UP.fullmatch(shared):
        return shared
    return parameters.get(_argument(read), shared)
