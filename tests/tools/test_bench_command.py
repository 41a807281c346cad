import math

import pytest

from graphcert_tools.bench import scaling, stopwatch, targets, tightness
from graphcert_tools.bench.contenders import Entry, Figures
from graphcert_tools.cli import main


def made_up(entry):
    """We take 0.96 of any peer's time, in our budget or else in 0.6 of its memory."""
    if entry.contender != "graphcert":
        return Figures(0.0, 1.0, 1.0, 1000.0)
    return Figures(0.1, 1.0, 0.96, entry.budget or 600.0, entry.budget or 600.0)


def test_ratios_are_set_against_their_bounds_and_drawn(monkeypatch, capsys, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(stopwatch, "measured", made_up)
    for _ in range(2):  # its own picture may be replaced
        assert main(["bench", "encoder", "--plot", str(tmp_path / "plot.svg")]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "encoder: time of graphcert / torch 0.96 0.95 MISSED" in lines
    assert "encoder: peak of graphcert / torch 0.60 0.65 met" in lines
    assert "torch, 8 micro-batches" in (tmp_path / "plot.svg").read_text(encoding="utf-8")


def test_an_unknown_section_names_the_nearest(capsys):
    assert main(["bench", "encodr"]) == 2
    assert "encoder" in capsys.readouterr().err


def test_what_was_not_measured_is_not_met():
    assert not targets.Target("peak", math.nan, 1.0).is_met


def test_an_entry_is_measured_in_its_own_process():
    pytest.importorskip("torch")
    found = stopwatch.measured(Entry("f1", "graphcert", engine="numpy", cold=True))
    assert 0 < found.build_seconds < found.first_seconds


def test_small_graphs_are_scheduled_and_packed_tightly():
    for found in tightness.measure(small_graphs=30, sizes=(200,)).values():
        assert found.worst_peak_ratio <= 1.1 and found.worst_arena_ratio <= 1.05


def test_every_shape_of_graph_compiles():
    for found in scaling.measure((50, 100)).values():
        assert len(found.cpu_seconds) == 2
