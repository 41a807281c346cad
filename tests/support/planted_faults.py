"""Backends with known faults, for the fuzzer, `check` and the reducer to find."""

import os
from itertools import count

import msgspec
from onnx import helper

import graphcert_ref
from graphcert.adapters.optimizers import OptimizedProgram
from graphcert.interface import Backend
from graphcert_tools.mutants.rewriting import Editor


def _chains(model, ops):
    """As in a fusion, inner values are no outputs."""
    m = Editor(model)
    chains = m.chains(*ops, private=False)
    return [run for run in chains if not any(m.is_output(node.output[0]) for node in run[:-1])]


def drop_relu_after_add(model):
    for _, relu in _chains(model, ["Add", "Relu"]):
        relu.op_type = "Identity"


def drop_every_abs(model):
    for (node,) in _chains(model, ["Abs"]):
        node.op_type = "Identity"


def forget_a_square_root(model):
    """In one layer norm only, late in a BERT model."""
    for chain in _chains(model, ["Sub", "Pow", "ReduceMean", "Add", "Sqrt"]):
        if "layer.4/output" in chain[-1].name:
            chain[-1].CopyFrom(helper.make_node("Identity", chain[-1].input, chain[-1].output))


_models_seen = count(1)


def die_on_the_eighth_model(model):
    if next(_models_seen) == 8:
        os._exit(3)


class TwoFaults(Backend):
    """Both faults give wrong values. One belongs to a pass, and one to a switch."""

    name = "two-faults"
    capabilities = ("fuse",)
    passes = ("harmless", "drop_abs", "innocent")

    def compile(self, model, request):
        changed = type(model).FromString(model.SerializeToString())
        if request.fuse is not False:
            drop_relu_after_add(changed)
        if "drop_abs" not in (request.disabled_passes or ()):
            drop_every_abs(changed)
        return OptimizedProgram(model, changed)


class ScaledGradients(Backend):
    """The reference, but it trains 5% too fast wherever the model has a Tanh."""

    name = "scaled-gradients"
    capabilities = ("anchors", "training", "accumulation", "batches")

    def compile(self, model, request):
        if request.optimizer and any(node.op_type == "Tanh" for node in model.graph.node):
            faster = msgspec.structs.replace(request.optimizer, lr=request.optimizer.lr * 1.05)
            request = request.replace(optimizer=faster)
        return graphcert_ref.compile(model, request)
