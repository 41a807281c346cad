"""Random attributes for the ops that have the most, against onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest
from onnx_text import assert_same, on_onnxruntime
from operator_samples import SAMPLES, Sample

import graphcert_ref
from graphcert.interface import GraphcertError

DRAWS = 40
DAMAGES = 4


def window(rng, rank, dilates=True):
    kernel = rng.integers(1, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.3:
        # onnxruntime refuses dilation here, and shifts a window whose stride skips inputs.
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
        return attributes | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    if dilates:
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
    return attributes | {"pads": rng.integers(0, np.tile(kernel, 2)).tolist()}


def spatial(rng):
    return rng.integers(5, 9, rng.integers(1, 4)).tolist()


def convolution(rng):
    sizes, group, (channels, maps) = spatial(rng), int(rng.integers(1, 3)), rng.integers(1, 3, 2)
    attributes = window(rng, len(sizes)) | {"group": group}
    op_type = str(rng.choice(["Conv", "ConvTranspose"]))
    weights = (maps * group, channels) if op_type == "Conv" else (channels * group, maps)
    operands = (
        (2, channels * group, *sizes),
        (*weights, *attributes["kernel_shape"]),
        (maps * group,),
    )
    return Sample(op_type, operands, attributes, 22, 1)


def pool(rng):
    sizes, op_type = spatial(rng), str(rng.choice(["MaxPool", "AveragePool"]))
    opset = int(rng.choice([7, 10, 19]))
    attributes = window(rng, len(sizes), dilates=opset == 19)
    if opset >= 10 and "pads" in attributes:
        attributes["ceil_mode"] = int(rng.integers(2))
    if op_type == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    return Sample(op_type, ((1, 2, *sizes),), attributes, opset, 1)


def resize(rng):
    placements = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": str(rng.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": str(rng.choice(placements)),
        "nearest_mode": str(
            rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
        ),
    }
    scales = np.float32([1, 1, *rng.choice([0.25, 0.5, 1, 2, 4], 2)])
    return Sample("Resize", ((1, 2, *rng.integers(4, 10, 2)), None, scales), attributes, 19, 1)


def cut(rng):
    starts, ends = rng.integers(-7, 8, (2, 2))
    return Sample(
        "Slice", ((4, 5), starts, ends, np.array([-1, 0]), rng.choice([-2, -1, 1, 3], 2)), {}, 13, 1
    )


def pad(rng):
    mode = str(rng.choice(["constant", "edge", "reflect", "wrap"]))
    return Sample("Pad", ((5, 6), rng.integers(-1, 3, 4)), {"mode": mode}, 19, 1)


@pytest.mark.parametrize("draw", [convolution, pool, resize, cut, pad])
def test_values_and_export_match_onnxruntime(draw):
    for seed in range(DRAWS):
        sample = draw(np.random.default_rng(seed))
        print(seed, sample)
        model, feeds = sample.model(np.float32)
        program, expected = graphcert_ref.compile(model), on_onnxruntime(model, feeds)
        assert_same(program.run(feeds), expected, atol=2e-5)
        exported = on_onnxruntime(program.export(), feeds | program.state())
        assert_same({"y0": exported["y0"]}, expected, atol=2e-5)


def damaged(sample, rng):
    """With one operand or attribute changed at random."""
    operands, attributes = list(sample.operands), dict(sample.attributes)
    numeric = [name for name, value in attributes.items() if not isinstance(value, str | float)]
    if numeric and rng.random() < 0.4:
        name = rng.choice(numeric)
        shape = rng.integers(1, 5) if isinstance(attributes[name], list) else ()
        kind = type(np.ravel(attributes[name])[0].item())
        attributes[name] = rng.integers(-3, 9, shape).astype(kind).tolist()
    else:
        position, shape = (
            rng.integers(len(operands)),
            tuple(rng.integers(0, 4, rng.integers(4)).tolist()),
        )
        old = operands[position]
        is_constant = isinstance(old, np.ndarray)
        operands[position] = (
            np.asarray(rng.integers(-3, 9, shape), old.dtype) if is_constant else shape
        )
    return replace(sample, operands=tuple(operands), attributes=attributes)


def test_a_damaged_node_runs_or_is_refused_with_a_message():
    rng, faults, refusals = np.random.default_rng(0), set(), 0
    for sample in SAMPLES * DAMAGES:
        model, feeds = damaged(sample, rng).model(np.float32)
        try:
            graphcert_ref.compile(model).run(feeds)
        except GraphcertError:
            refusals += 1
        except Exception as error:
            faults.add(f"{sample.op_type}: {error!r}")
    assert not faults, "\n".join(sorted(faults))
    assert refusals > len(SAMPLES)
