"""Step time against peak memory, for every setting of one workload."""

import io
from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure

from graphcert_tools.bench.contenders import MIB, Entry, Figures

_COLOURS = {"graphcert": "#1a7f37", "torch": "#cf222e", "torch.compile": "#bc4c00"}


def plot(figures: Mapping[Entry, Figures], workload: str, creator: str) -> bytes:
    """An SVG file, which names `creator` at its start."""
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    axes = figure.subplots()
    shown = [entry for entry in figures if entry.workload == workload and not entry.cold]
    for entry, marker in zip(shown, "osD^vP*Xph<>", strict=False):
        point = figures[entry].peak_bytes / MIB, figures[entry].step_seconds * 1000
        colour = _COLOURS.get(entry.contender, "#0969da")
        axes.plot(*point, marker, color=colour, markersize=9, label=str(entry))
    axes.set(xlabel="peak memory, without weights (MiB)", ylabel="one training step (ms)")
    axes.set(xlim=(0, None), ylim=(0, None), title=workload)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": creator}):
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date")))
    return picture.getvalue().replace(b"?>", f"?>\n<!-- {creator} -->".encode(), 1)
