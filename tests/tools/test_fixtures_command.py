"""`graphcert fixtures`, and the fingerprints that tell when the repository's copy is stale."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from graphcert.cases import registry
from graphcert.cases.builder import CaseBuilder
from graphcert.cases.case import Run
from graphcert.fixtures import read_case
from graphcert.fixtures.writing import encode_case, write_fixture
from graphcert.oracle import tolerance
from graphcert_tools.cli import main
from graphcert_tools.fixtures import repository
from graphcert_tools.fixtures.fingerprint import fingerprint

ROOT = Path(__file__).parents[2]
SELECTION = ["--case", "founding/*inplace*", "--case", "founding/*outlin*"]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    out = tmp_path_factory.mktemp("generated")
    assert main(["fixtures", "generate", "--out", str(out), *SELECTION]) == 0
    return out


def test_a_script_with_only_onnx_and_onnxruntime_runs_them(generated):
    script = ROOT / "examples" / "run_fixtures.py"
    assert "import graphcert" not in script.read_text()
    done = subprocess.run([sys.executable, script, generated], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split()[-4]) >= 4


def test_every_record_fits_the_schema(generated, capsys):
    assert main(["fixtures", "schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    for path in [*generated.rglob("case.json"), ROOT / "tests/samples/fixture-v1/case.json"]:
        record = json.loads(path.read_text())
        validator.validate(record)
        assert not validator.is_valid(record | {"checks": [{"check": "Nonsense"}]})


def case_with(numbers, constant=0.5, op="Add"):
    g = CaseBuilder()
    g.output(g.op(op, g.input("x", numbers.dtype, numbers.shape, numbers), constant))
    return g.case("a/b/c")


def test_verify_finds_damage_and_wrong_values(generated, tmp_path, capsys):
    assert main(["fixtures", "verify", str(generated)]) == 0
    write_fixture(tmp_path / "a", encode_case(case_with(np.ones(3)), "a test"))
    right = read_case(tmp_path / "a")
    wrong = replace(right, runs=[Run({"x": np.zeros(3)}, answer=right.runs[0].answer)])
    write_fixture(tmp_path / "b", encode_case(wrong, "a test"))
    (tmp_path / "a/test_data_set_0/output_0.pb").write_bytes(b"")
    assert main(["fixtures", "verify", str(tmp_path)]) == 1
    said = capsys.readouterr().out
    assert "damaged" in said
    assert "is not as derived" in said


@pytest.mark.parametrize(("factor", "status"), [(1.1, 0), (10, 1), (0.1, 1), (np.inf, 1)])
def test_verify_finds_a_stale_tolerance(tmp_path, monkeypatch, factor, status):
    with monkeypatch.context() as older_kit:
        older_kit.setenv("GRAPHCERT_CACHE", str(tmp_path / "cache"))
        older_kit.setattr(tolerance, "MULTIPLE", tolerance.MULTIPLE * factor)
        files = encode_case(case_with(np.linspace(1, 2, 8, dtype=np.float32)), "a test")
    write_fixture(tmp_path / "a", files)
    assert main(["fixtures", "verify", str(tmp_path / "a")]) == status


def test_bad_usage(tmp_path, capsys):
    assert main(["fixtures", "generate", "--out", str(tmp_path), "--case", "fuonding"]) == 2
    assert "did you mean 'founding'" in capsys.readouterr().err
    assert main(["fixtures", "verify", str(tmp_path)]) == 2
    assert main(["fixtures", "refresh", str(tmp_path)]) == 2
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fingerprint_ignores_last_bits_and_nothing_more(dtype):
    numbers = np.random.default_rng(0).normal(size=5000).astype(dtype)
    mark = fingerprint(case_with(numbers))
    assert mark.matches(fingerprint(case_with(np.nextafter(numbers, 9, dtype=dtype))))
    for other in (
        case_with(numbers[::-1]),
        case_with(numbers * 1.01),
        case_with(numbers, constant=0.51),
        case_with(numbers, op="Mul"),
        replace(case_with(numbers), request=CaseBuilder().request.replace(inplace=True)),
    ):
        assert not mark.matches(fingerprint(other))


def test_refresh_mends_what_check_finds(tmp_path, monkeypatch, capsys):
    chosen = registry.entries(["founding/*inplace*"])[:2]
    monkeypatch.setattr(repository, "entries", lambda _: chosen)
    (tmp_path / "manifest.json").write_text('{"version": 1, "families": {}}')
    refresh = ["fixtures", "refresh", str(tmp_path)]
    assert main([*refresh, "--check"]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]
    assert main(refresh) == 0
    assert main([*refresh, "--check"]) == 0
    gone = chosen.pop()
    assert main([*refresh, "--check"]) == 1
    assert f"{gone.id} is gone" in capsys.readouterr().out
    assert main(refresh) == 0
    assert not (tmp_path / gone.id).exists()
