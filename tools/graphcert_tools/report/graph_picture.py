"""Lays a small graph out in rows, from its inputs down to its anchors."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from graphcert.report.describe import clipped
from graphcert.report.records import Sketch

BOX_HEIGHT = 34
_ROW_HEIGHT = 56
_GAP = 14
_CHARACTER_WIDTH = 6.2
_LONGEST_LABEL = 34


@dataclass(eq=False)
class Box:
    kind: str
    """input, constant, op, anchor, or bend: a point that keeps a long edge clear of boxes."""
    row: int
    title: str = ""
    subtitle: str = ""
    tooltip: str = ""
    above: list["Box"] = field(default_factory=list)
    x: float = 0

    @property
    def y(self) -> float:
        return 4 + self.row * _ROW_HEIGHT

    @property
    def width(self) -> float:
        characters = max(1.2 * len(self.title), len(self.subtitle))
        return 0 if self.kind == "bend" else 18 + _CHARACTER_WIDTH * characters


@dataclass(frozen=True)
class Picture:
    boxes: list[Box]
    edges: list[str]
    """SVG path data."""
    width: float
    height: float


def graph_picture(sketch: Sketch) -> Picture:
    rows: defaultdict[int, list[Box]] = defaultdict(list)
    edges = []
    for source, target in _connect(sketch, rows):
        bends = [Box("bend", row) for row in range(source.row + 1, target.row)]
        for bend in bends:
            rows[bend.row].append(bend)
        for upper, lower in pairwise(chain := [source, *bends, target]):
            lower.above.append(upper)
        edges.append(chain)
    boxes = _arrange([rows[row] for row in sorted(rows)])
    return Picture(
        [box for box in boxes if box.kind != "bend"],
        [_path(chain) for chain in edges],
        max((box.x + box.width / 2 + 4 for box in boxes), default=0),
        max((box.y + BOX_HEIGHT + 4 for box in boxes), default=0),
    )


def _connect(sketch: Sketch, rows: defaultdict[int, list[Box]]) -> list[tuple[Box, Box]]:
    """Fills the rows, and returns the edges. An input lies just above its first reader."""

    def add(kind: str, row: int, title: str, subtitle: str, tooltip: str = "") -> Box:
        tooltip = tooltip or f"{title} {subtitle}"
        title, subtitle = (clipped(text, _LONGEST_LABEL) for text in (title, subtitle))
        rows[row].append(Box(kind, row, title, subtitle, tooltip))
        return rows[row][-1]

    makers: dict[str, Box] = {}
    reads: list[tuple[str, Box]] = []
    for node in sketch.nodes:
        row = 1 + max((makers[name].row for name in node.inputs if name in makers), default=0)
        about = f"{node.name}: {', '.join(node.inputs)} → {', '.join(node.outputs)}"
        box = add("op", row, node.op, node.attributes or node.name, f"{about}\n{node.attributes}")
        makers |= {name: box for name in node.outputs if name}
        reads += [(name, box) for name in node.inputs]
    reads += [(n, add("anchor", makers[n].row + 1, n, "")) for n in sketch.anchors if n in makers]
    for kind, sources in (("constant", sketch.constants), ("input", sketch.inputs)):
        for name, text in sources.items():
            if name not in makers and (readers := [box.row for n, box in reads if n == name]):
                makers[name] = add(kind, min(readers) - 1, name, text)
    return [(makers[name], box) for name, box in reads if name in makers]


def _arrange(rows: list[list[Box]]) -> list[Box]:
    """Sweeps down and up, moving each box towards its neighbours in the row before."""
    boxes = [box for row in rows for box in row]
    above = {box: box.above for box in boxes}
    below: dict[Box, list[Box]] = {box: [] for box in boxes}
    for box in boxes:
        for place, upper in enumerate(box.above):
            below[upper].append(box)
            upper.x = place  # operands start out in their order
    for order, near, far in [(rows, above, below), (rows[::-1], below, above)] * 2:
        for row in order:
            wanted = {b: fmean(n.x for n in near[b] or far[b] or [b]) for b in row}
            row.sort(key=lambda box: (wanted[box], box.x))
            right = -float("inf")
            for box in row:
                box.x = max(wanted[box], right + _GAP + box.width / 2)
                right = box.x + box.width / 2
            drift = fmean(box.x - wanted[box] for box in row)
            for box in row:
                box.x -= drift
    left = min((box.x - box.width / 2 for box in boxes), default=0)
    for box in boxes:
        box.x = round(box.x - left + 4)
    return boxes


def _path(chain: list[Box]) -> str:
    words = [f"M{chain[0].x} {chain[0].y + BOX_HEIGHT}"]
    for upper, lower in pairwise(chain):
        middle = (upper.y + BOX_HEIGHT + lower.y) / 2
        words.append(f"C{upper.x} {middle} {lower.x} {middle} {lower.x} {lower.y}")
        if lower.kind == "bend":
            words.append(f"v{BOX_HEIGHT}")
    return "".join(words)
