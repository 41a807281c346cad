"""Operators that move elements. Where one is read twice, its gradients add up."""

import numpy as np

from graphcert.suite._sketch import END
from graphcert.suite.gradients.common import Forward, family, on

CUBE = (3, 3, 3)
SQUARE = (3, 3)
IMAGE = (1, 2, 3, 3)
TWICE = [[0, 2, 2], [0, 0, 2]]


def _scatter_twice(reduction: str) -> Forward:
    return lambda s: s.ScatterElements(s.fed(*SQUARE), TWICE, s.fed(2, 3), reduction=reduction)


family(
    "move",
    "GRD-1",
    "Each element's gradient goes back to where the element came from.",
    {
        "transpose": on("Transpose", CUBE, perm=[1, 2, 0]),
        "transpose-default": on("Transpose", (2, 3, 4)),
        "reshape": on("Reshape", (2, 3, 2), shape=[0, -1]),
        "flatten": on("Flatten", (2, 3, 2), axis=2),
        "squeeze": lambda s: s.Unsqueeze(s.Squeeze(s.fed(1, 3, 1, 2), [2]), [-1]),
        "concat": on("Concat", (2, 1), (2, 3), (2, 2), axis=-1),
        "split": on("Split", (2, 5), split=[1, 4], axis=1, out=2),
        "split-one_unread": lambda s: s.Split(s.fed(6, 2), num_outputs=3, out=3)[1],
        "slice-strided": on("Slice", (5, 4), starts=[1, -3], ends=[END, -1], steps=[2, 1]),
        "slice-backward": on("Slice", (5, 2), starts=[3], ends=[-END], axes=[0], steps=[-2]),
        "pad": lambda s: s.Pad(s.fed(*SQUARE), [1, 0, 2, 1], 1.5),
        "pad-value": lambda s: s.Pad(s.fed(*SQUARE), [1, 0, 2, 1], s.fed()),
        "pad-crop": on("Pad", SQUARE, pads=[-1, 1, 0, -1]),
        "trilu": on("Trilu", SQUARE, k=np.int64(1), upper=0),
        "reverse_sequence": lambda s: s.ReverseSequence(s.fed(3, 2), [3, 2]),
        "depth_to_space": on("DepthToSpace", (1, 8, 1, 2), blocksize=2),
        "depth_to_space-crd": on("DepthToSpace", (1, 8, 1, 2), blocksize=2, mode="CRD"),
        "space_to_depth": on("SpaceToDepth", (1, 2, 2, 4), blocksize=2),
        "scatter_nd": lambda s: s.ScatterND(s.fed(*SQUARE), [[2], [0]], s.fed(2, 3)),
        "scatter_elements": lambda s: s.ScatterElements(
            s.fed(*SQUARE), [[2, 0], [-2, 2]], s.fed(2, 2), axis=1
        ),
    },
)
family(
    "repeat",
    "GRD-3",
    "An element that is read more than once gets the sum of its gradients, not the last.",
    {
        "gather": on("Gather", SQUARE, indices=TWICE),
        "gather-inner_axis": on("Gather", CUBE, indices=TWICE, axis=1),
        "gather-negative_twin": on("Gather", SQUARE, indices=[2, -1, 0], axis=-1),
        "gather-scalar": on("Gather", SQUARE, indices=np.int64(1), axis=1),
        "gather-fed_indices": lambda s: s.Gather(
            s.fed(*SQUARE), s.fed(2, 3, dtype="int32", values=TWICE)
        ),
        "gather_elements": on("GatherElements", SQUARE, indices=TWICE, axis=1),
        "gather_nd": on("GatherND", SQUARE, indices=[[1, 2], [1, 2], [0, -1]]),
        "gather_nd-batched": on(
            "GatherND", (2, 3, 2), indices=[[[1], [1]], [[0], [2]]], batch_dims=1
        ),
        "scatter_nd-add": lambda s: s.ScatterND(
            s.fed(*SQUARE), [[2], [2]], s.fed(2, 3), reduction="add"
        ),
        **{f"scatter_elements-{how}": _scatter_twice(how) for how in ("add", "mul", "max", "min")},
        "grid_sample": lambda s: s.GridSample(
            s.fed(*IMAGE), s.c([[[[-0.3, 0.4], [0.2, 0.3], [0.9, -0.4]]]])
        ),
        "tile": on("Tile", (2, 3), repeats=[3, 2]),
        **{
            f"pad-{mode}": on("Pad", SQUARE, pads=[2, 0, 1, 2], mode=mode)
            for mode in ("reflect", "edge", "wrap")
        },
        "resize-nearest": on("Resize", IMAGE, scales=[1.0, 1.0, 2.0, 3.0]),
        "resize-linear": on("Resize", IMAGE, scales=[1.0, 1.0, 2.0, 2.0], mode="linear"),
        "resize-corners": on(
            "Resize",
            IMAGE,
            sizes=[1, 2, 5, 4],
            mode="linear",
            coordinate_transformation_mode="align_corners",
        ),
        "resize-down": on("Resize", (1, 1, 6, 4), sizes=[1, 1, 4, 2], mode="linear"),
        "resize-cubic": on("Resize", (1, 1, 3, 3), scales=[1.0, 1.0, 2.0, 2.0], mode="cubic"),
    },
    opset=19,
)
