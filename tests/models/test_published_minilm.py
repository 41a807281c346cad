"""MiniLM as it is published in ONNX: opset 11, with symbolic sizes."""

import re

import numpy as np
import onnx
import pytest
from downloads import downloaded
from onnx_text import on_onnxruntime

import graphcert_ref
from graphcert_tools.cli import main

LAYERS = 6


@pytest.fixture(scope="module")
def path():
    return downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def test_it_matches_onnxruntime_with_its_layers_outlined(path):
    ids = np.random.default_rng(0).integers(1000, 30000, (8, 128))
    mask = (np.arange(128) < np.arange(16, 129, 16)[:, None]).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    program = graphcert_ref.compile(path)
    (found,) = program.run(feeds).values()
    (expected,) = on_onnxruntime(onnx.load(path), feeds).values()
    assert abs(found - expected).max() <= 1e-4 * abs(expected).max()

    def products(steps):
        return sum(step.op in ("MatMul", "Gemm") for step in steps)

    written = products(step for graph in program.plan().graphs for step in graph.steps)
    assert 0 < written <= products(program.trace()) / LAYERS


def test_the_compile_command_prints_its_summary(path, capsys):
    assert main(["compile", path, "--size", "batch_size=8", "--size", "sequence_length=128"]) == 0
    output = capsys.readouterr().out
    assert "int64[8, 128]" in output and "time per pass" in output
    for label in ("steps", "graphs", "in place", "peak bytes"):
        assert int(re.search(rf"(?m)^{label} +([\d,]+)", output)[1].replace(",", "")) > 1
