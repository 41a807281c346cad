"""The training cases whose steps are stored. `graphcert_tools.suite_data lowered` exports them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Case
from graphcert.cases.registry import entries
from graphcert.interface import SGD, AdamW, Optimizer
from graphcert.suite._sketch import Sketch
from graphcert.suite.models.networks import NETWORKS
from graphcert.suite.models.switches import train

# Backward passes hold what inference graphs seldom do: overlapping scatters, convolutions with
# swapped roles, sums of padded slices, and transposes on both sides of a product.
_GRADIENTS = (
    "attention/grouped",
    "broadcast/div-both",
    "conv/grouped",
    "conv/stride_leaves_a_row",
    "conv/transposed_strided",
    "fan-out/overlapping_slices",
    "fan-out/tied_weights",
    "loss/cross_entropy-ignored_weighted",
    "norm/group",
    "pool/average-padded",
    "pool/max",
    "product/gemm-flags11",
    "product/matmul-batches_broadcast",
    "recurrent/gru",
    "repeat/pad-reflect",
    "repeat/resize-linear",
)
_SWITCHES: dict[str, dict[str, Any]] = {
    "plain": {},
    "recomputed": {"recompute": "all", "outline": True, "outline_threshold": 0.0},
}
_UPDATES: dict[str, tuple[Optimizer, dict[str, Any]]] = {
    "nesterov": (
        SGD(lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        {"batches_per_step": 2},
    ),
    "adamw": (AdamW(lr=0.01), {"batches_per_step": 2}),
    "accumulated": (SGD(lr=0.1), {"accumulation": 3}),
    "merged": (SGD(lr=0.1), {"merge_updates": "all"}),
}


def _network(name: str, switches: dict[str, Any]) -> Case:
    train(g := CaseBuilder(), name)
    g.pin(**switches)
    return g.case(f"lowered/network/{name}")


def _update(optimizer: Optimizer, fields: dict[str, Any]) -> Case:
    s = Sketch(g := CaseBuilder())
    hidden = s.Tanh(s.MatMul(s.fed(2, 3), g.weight("first", "float32", [3, 3])))
    y = s.Gemm(hidden, g.weight("second", "float32", [3, 3]), g.weight("bias", "float32", [3]))
    g.train(s.ReduceMean(s.Mul(y, y), keepdims=0), optimizer)
    g.pin(**fields)
    return g.case("lowered/update/source")


def _gradient(name: str) -> Case:
    (entry,) = entries([f"gradients/{name}"])
    return entry.build()


SOURCES: dict[str, Callable[[], Case]] = {
    **{
        f"network/{name}-{label}": partial(_network, name, switches)
        for name in NETWORKS
        for label, switches in _SWITCHES.items()
    },
    **{f"update/{name}": partial(_update, *form) for name, form in _UPDATES.items()},
    **{f"gradient/{name.replace('/', '-')}": partial(_gradient, name) for name in _GRADIENTS},
}
