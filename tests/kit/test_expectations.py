from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_results import judged
from troubled_backends import ROOT

from graphcert import BadInput
from graphcert.cases.registry import matcher
from graphcert.expectations.file import parse, read_text
from graphcert.expectations.globs import Globber
from graphcert.expectations.update import NEW_FILE, updated

AXES = (("relu", "relu6", "neg"), ("float16", "bfloat16", "float32"), ("left", "right"))
IDS = [f"{f}/{'-'.join(axes)}" for f in ("a/x", "a/y", "b/x") for axes in product(*AXES)]
SAMPLE = ROOT / "tests/samples/expectations-v1.toml"


def run(outcomes, ids=IDS):
    return {i: judged(i, outcomes.get(i, "pass")) for i in ids}


def test_the_sample_opens():
    known = parse(read_text(SAMPLE))
    assert known.expected("inplace/chain/relu-float16").reason == "Rounds towards zero — always."
    assert known.expected("inplace/chain/relu-float32") is None
    assert known.expected("models/unet/plain").outcomes == ["pass", "timeout"]
    assert known.loosened("onnx/exp/exp").slack == 4
    assert known.unmatched(["models/unet/plain", "onnx/exp/exp"]) == ["inplace/*-float16"]


def test_windows_text_reads_the_same(tmp_path):
    text = "\ufeff\n" + read_text(SAMPLE).replace("\n", "\r\n\r\n")
    (tmp_path / "e.toml").write_bytes(text.encode())
    assert parse(read_text(tmp_path / "e.toml")) == parse(read_text(SAMPLE))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[expect", "line 1|end of document"),
        ("version = 2", "version 2"),
        ("[[expect]]\ncases = 'a'", "reason"),
        ("[[expect]]\ncases = 'a'\nreason = 'r'\noutcome = 'fial'", "did you mean 'fail'"),
        ("[[expect]]\ncases = 'a'\nreason = 'r'\nslak = 2", "slak"),
        ("[[loosen]]\ncases = 'a'\nreason = 'r'\nslack = inf", "finite"),
        ("a = " + "[" * 5000, "expectations"),
    ],
    ids=lambda text: text[-12:],
)
def test_bad_files(text, words):
    with pytest.raises(BadInput, match=words):
        parse(text)


@pytest.mark.parametrize("glob", ["a/*", "b/*", "a/y/*", "a/x/*-float16-*", "a/*bfloat16*"])
def test_one_glob_is_found_where_one_will_do(glob):
    wanted = set(filter(matcher([glob]), IDS))
    (found,) = Globber(IDS).globs(wanted)
    assert set(filter(matcher([found]), IDS)) == wanted


def test_an_update_keeps_what_the_vendor_wrote():
    text = """\
# Ours.
[[expect]]
cases = "b/*"
reason = "Soon fixed."

# See our ticket.
[[expect]]
cases = [
    "a/x/*",  # the whole family
    "gone/*",
    "a/y/*",
]
reason = "Über-fast maths."  # keep
"""
    failing = {i: "fail" for i in IDS if i.startswith(("a/x", "a/y/neg"))}
    new = updated(text, run(failing | {IDS[-1]: "crash"}), IDS)
    for kept in ("# Ours.", "# See our ticket.", "# the whole family", 'Über-fast maths."  # keep'):
        assert kept in new
    first, second = parse(new).expect
    assert first.globs == ["a/x/*", "a/y/neg-*"]
    assert (second.globs, second.outcomes) == ([IDS[-1]], ["crash"])


def test_an_update_reads_inline_tables():
    text = 'expect = [{cases = "a/*", reason = "r"}, {cases = "b/*", reason = "s"}]'
    new = parse(updated(text, run({IDS[0]: "fail", IDS[1]: "error"}), IDS))
    assert [entry.globs for entry in new.expect] == [[IDS[0]], [IDS[1]]]


OUTCOMES = st.dictionaries(st.sampled_from(IDS), st.sampled_from(["fail", "crash", "unsupported"]))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(OUTCOMES, OUTCOMES, st.sets(st.sampled_from(IDS)))
def test_an_update_describes_the_run_and_leaves_the_rest(first, second, rerun):
    text = updated(updated(NEW_FILE, run(first), IDS), run(second, rerun), IDS)
    known = parse(text)
    for case_id in IDS:
        entry = known.expected(case_id)
        wanted = (second if case_id in rerun else first).get(case_id)
        assert (entry and entry.outcomes) == (wanted and [wanted])
    assert updated(text, run(second, rerun), IDS) == text
