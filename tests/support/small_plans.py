"""Plans written by hand, a line to a step."""

from graphcert import Buffer, Graph, Place, Plan, Step, Value

KINDS = {"x": "input", "w": "weight", "c": "constant", "g": "gradient", "s": "state"}


def step(line, role="forward", **fields):
    """`y = Add a b`. Unless origins are given, it comes from the node named after its result."""
    writes, (op, *reads) = (side.split() for side in line.split("="))
    return Step(op, role, reads=reads, writes=writes, **({"origins": writes[:1]} | fields))


def plan(*lines, graphs=(), peak=None, arena=None, **places):
    """A value is four floats in a buffer of its own, and its first letter gives its kind.

    `h="x"` puts h in x's buffer, and `h=("x", 4, [2], [8])` adds an offset, shape and strides.
    The anchor is y, if there is one.
    """
    steps = [step(line) if isinstance(line, str) else line for line in lines]
    everything, values, buffers = [*steps, *(s for graph in graphs for s in graph.steps)], {}, {}
    for each in everything:
        everything += each.body
        for name in (*each.reads, *each.writes):
            place = places.get(name, name)
            buffer, offset, shape, strides = (
                (place, 0, [4], None) if isinstance(place, str) else place
            )
            kind = KINDS.get(name[0], "activation")
            values[name] = Value("float32", shape, kind, Place(buffer, offset, strides))
            buffers[buffer] = Buffer(16, (arena or {}).get(buffer), buffer[0] in "wc")
    anchors = {"y": "y"} if "y" in values else {}
    return Plan([Graph("main", steps), *graphs], values, buffers, anchors, peak)
