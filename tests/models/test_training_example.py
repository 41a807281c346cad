from pathlib import Path

import pytest
from doc_pages import Page
from downloads import downloaded

PAGE = Path(__file__).parents[2] / "docs" / "training.md"


@pytest.mark.slow
def test_the_example_fine_tunes_minilm():
    pytest.importorskip("vaderSentiment")
    downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (example,) = Page(PAGE).blocks("python")
    names = {}
    exec(example.text, names)
    assert names["before"] < 0.65 and names["after"] > 0.8
