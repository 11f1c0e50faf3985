import json
import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.steps.feeds.text.chunks import pieces_of

TOKEN = re.compile(r"\w{1,3}|\S")
PARTS = st.sampled_from(
    ["word", "Unpronounceable", "a", " ", " ", "  ", ". ", ".", "\n", "\n\n", "中文。", '!" ', "Dr. "]
)


def pieces(text, room, overlap=0):
    tokens = [found.span() for found in TOKEN.finditer(text)]
    return list(pieces_of(text, tokens, room, overlap, lambda piece: len(TOKEN.findall(piece)) <= room))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(PARTS, max_size=60).map("".join), st.integers(1, 12), st.integers(0, 6))
def test_every_piece_fits_and_no_token_is_dropped(text, room, overlap):
    overlap, covered, done = min(overlap, room // 2), set(), -1
    for start, end in pieces(text, room, overlap):
        assert end > done and text[start:end] == text[start:end].strip()
        assert len(TOKEN.findall(text[start:end])) <= room and len(TOKEN.findall(text[start : max(done, 0)])) <= overlap
        covered, done = covered | set(range(start, end)), end
    assert all(at in covered or each.isspace() for at, each in enumerate(text))


def test_pieces_end_with_sentences():
    text = 'Dr. Who is in. He is\nnot old! "Is he?" she said. Go on.'
    expected = ["Dr. Who is in.", "He is\nnot old!", '"Is he?" she said.', "Go on."]
    assert [text[start:end] for start, end in pieces(text, 9)] == expected


def test_a_token_that_becomes_many_in_a_piece_is_cut():
    text = "? " + "x" * 20  # as when a normalizer drops the space, and the whole word is unknown
    found = [text[start:end] for start, end in pieces_of(text, [(0, 22)], 4, 0, lambda piece: len(piece) <= 4)]
    assert max(map(len, found)) <= 4 and "".join(found).replace(" ", "") == text.replace(" ", "")


def save_model(bench):
    bench.save("g (int64[N, L] input_ids) => (int64[N, L] y) { y = Identity(input_ids) }")
    words = {"type": "WordLevel", "vocab": {"?": 0, "One": 1, "two": 2, ".": 3}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (bench.folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.mark.parametrize("window", [pytest.param(1 << 16, id="whole"), pytest.param(6, id="in-windows")])
def test_a_job_says_which_piece_each_row_is(bench, window, monkeypatch):
    for module in ("words", "feed"):
        monkeypatch.setattr(f"batchinfer.pipeline.steps.feeds.text.{module}.WINDOW", window)
    save_model(bench)
    rows, text = pa.table({"id": [7, 8, 9], "t": ["One two. One.", None, "two"]}), {"max_length": 4, "chunk": {}}
    scored = bench.open(rows, text=text, keep=["id"]).score(rows)
    assert [tuple(row.values()) for row in scored.table.to_pylist()] == [
        (7, 0, 0, 8, "One two.", [1, 2, 3]),
        (7, 1, 9, 13, "One.", [1, 3]),
        (9, 0, 0, 3, "two", [2]),
    ]
    assert list(scored.errors) == [1]
    with pytest.raises(SpecError, match="at most half of the 4 tokens"):
        bench.bind(rows, text=text | {"chunk": {"overlap": 3}})
