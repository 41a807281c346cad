"""Each network under settings that hold every pair of switch values at least once."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from graphcert.cases.builder import CaseBuilder
from graphcert.cases.data import integers
from graphcert.cases.registry import case
from graphcert.interface import SGD
from graphcert.suite._sketch import Sketch
from graphcert.suite.models.networks import BATCH, CLASSES, NETWORKS

# A value's label is its part of the case id. None, for patterns, is the backend's own choice.
Switches = Mapping[str, Mapping[str, Any]]
INFERENCE: Switches = {
    "inplace": {"i": True, "_": False},
    "outline": {"o": True, "_": False},
    "patterns": {"p": None, "_": ()},
    "merge_duplicates": {"m": True, "_": False},
    "fuse": {"f": True, "_": False},
    "devices": {"d": 2, "_": None},
}
TRAINING: Switches = {
    "recompute": {f"{mode}.": mode for mode in ("none", "norm_only", "standard", "all", "auto")},
    "merge_updates": {"none.": "none", "all.": "all", "tight.": "tight"},
    "recompute_form": {"e": "explicit", "_": "implicit"},
    **INFERENCE,
}


def pairwise(switches: Switches) -> list[tuple[str, ...]]:
    """Rows of labels in which each two values of two switches meet. Greedy, so not the fewest."""
    labels: Sequence[list[str]] = [list(values) for values in switches.values()]
    unmet = [
        {(i, a), (j, b)}
        for i, j in combinations(range(len(labels)), 2)
        for a in labels[i]
        for b in labels[j]
    ]
    rows = []
    while unmet:
        row = dict(unmet[0])
        for at in (at for at in range(len(labels)) if at not in row):
            gains = [
                sum(pair <= {*row.items(), (at, label)} for pair in unmet) for label in labels[at]
            ]
            row[at] = labels[at][gains.index(max(gains))]
        unmet = [pair for pair in unmet if not pair <= row.items()]
        rows.append(tuple(row[at] for at in range(len(labels))))
    return rows


def _settings(switches: Switches) -> dict[str, dict[str, Any]]:
    return {
        "".join(row): {
            name: switches[name][label] for name, label in zip(switches, row, strict=True)
        }
        for row in pairwise(switches)
    }


def train(g: CaseBuilder, network: str) -> None:
    """Cross-entropy on a network's scores, and SGD with momentum."""
    g.opset = 20
    s = Sketch(g)
    labels = s.fed(BATCH, dtype="int64", values=integers(0, CLASSES))
    g.train(
        s.SoftmaxCrossEntropyLoss(NETWORKS[network](s, True), labels), SGD(lr=0.05, momentum=0.9)
    )


@case("models/inference", "MOD-1", network=list(NETWORKS), settings=_settings(INFERENCE))
def inference(g: CaseBuilder, network: str, settings: Mapping[str, Any]) -> None:
    """Passes that are each right alone must be right together."""
    g.opset = 20
    g.output(NETWORKS[network](Sketch(g), False))
    g.pin(**settings, outline_threshold=0.0)


@case("models/training", "MOD-2", network=list(NETWORKS), settings=_settings(TRAINING))
def training(g: CaseBuilder, network: str, settings: Mapping[str, Any]) -> None:
    """Two steps of training give the same losses and weights under any switches."""
    train(g, network)
    g.pin(**settings, outline_threshold=0.0, merge_threshold=100)
    g.run()
    g.run()


@case("models/defaults", network=list(NETWORKS), training=[False, True])
def defaults(g: CaseBuilder, network: str, training: bool) -> None:
    """No switch is set, as for most users. The backend's own choices may match no pinned row."""
    if training:
        train(g, network)
        g.run()
        g.run()
    else:
        g.opset = 20
        g.output(NETWORKS[network](Sketch(g), False))
