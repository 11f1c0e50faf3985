"""Blank rows are counted, and too many are refused."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.pipeline.errors import UnreadableFileError
from batchinfer.pipeline.sources import Piece, Request, ShardRows

from ..inputs import dataset, read, write

KINDS = {
    "csv": ("id,t\ni,t", ["i,t", 'i,"a\n\nb"', "too,many,fields"], ["", "  ", ",", ",,,", '"",""']),
    "jsonl": ('{"t": "a"}', ['{"t": "a"}', "{broken"], ["", " \t"]),
}


@pytest.mark.parametrize("suffix", KINDS)
@settings(derandomize=True, deadline=None)
@given(st.data(), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40), st.integers(0, 12))
def test_each_blank_row_is_counted_by_one_shard(tmp_path_factory, suffix, data, ending, block_bytes, cut):
    start, filled, blank = KINDS[suffix]
    lines = data.draw(st.lists(st.sampled_from(filled + blank), max_size=25))
    path = write(tmp_path_factory.getbasetemp() / f"blank.{suffix}", ending.join([start, *lines, ""]))
    opened = dataset(path, {"t": None})
    reader, rows, counted = opened.reader(Request(["t"])), 0, 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            f"batchinfer.pipeline.sources.formats.{suffix.replace('csv', 'csv.format')}.block_bytes",
            lambda columns: block_bytes,
        )
        for most in (cut, 100):  # the first shard ends early
            shard = ShardRows.of(reader, [Piece(0, opened.files[0], rows, None)])
            done = min(most, sum(map(len, iter(lambda shard=shard: shard.take(3), None))))
            rows, counted = rows + done, counted + shard.findings(done).rows.total()
    assert (rows, counted) == (1 + sum(line in filled for line in lines), sum(line in blank for line in lines))


def endless(path, start, filler):
    """Four GiB of text, in a file of a few MiB."""
    codec = "gzip" if path.suffix == ".gz" else "zstd"
    piece = pa.compress(filler * ((4 << 20) // len(filler)), codec, asbytes=True)
    return write(path, pa.compress(start, codec, asbytes=True) + piece * 1024)


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        pytest.param("a.csv.gz", b"", b"\n", id="no-header"),
        pytest.param("a.csv.gz", b"id,x\na,1\n", b"\r\n", id="blank-lines"),
        pytest.param("a.csv.zst", b"id,x\na,1\n", b",\n", id="separators"),
        pytest.param("a.csv.zst", b"x,y\n1,1\n", b",\n", id="separators-that-would-be-rows"),
        pytest.param("a.csv.zst", b"id,x\na,1\n", b" " * 100_000 + b"\n", id="long-whitespace"),
        pytest.param("a.csv.zst", b"id,x\na,1\n", b"a,1" + b"\n" * 100_000, id="a-row-now-and-then"),
        pytest.param("a.csv.zst", b"id,x\na,1\n", b"\r", id="one-line"),
        pytest.param("a.jsonl.gz", b"", b"\n", id="json-no-object"),
        pytest.param("a.jsonl.zst", b'{"x": 1}\n', b"  \n", id="json-whitespace"),
        pytest.param("a.jsonl.zst", b'{"x": 1}\n', b" ", id="json-one-line"),
    ],
)
def test_endless_nothing_is_refused_by_a_limit(tmp_path, name, start, filler):
    wanted = dict.fromkeys(["x", "y"] if b"y" in start else ["x"], pa.float32())
    with pytest.raises(UnreadableFileError, match="limit"):
        read(endless(tmp_path / name, start, filler), wanted, [])


@pytest.mark.parametrize("filler", [b"\n", b'""\n'])
def test_endless_blank_lines_in_a_quote_are_refused(tmp_path, filler):
    with pytest.raises(UnreadableFileError, match="not closed"):
        read(endless(tmp_path / "a.csv.zst", b'id,t\na,"', filler), {"t": None})


def test_a_whole_sheet_of_blank_rows_is_within_the_limit(tmp_path):
    assert read(write(tmp_path / "a.csv", "id,x,y\r\na,1,2\r\n" + ",,\r\n" * 2**20)).columns.num_rows == 1


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_a_file_that_is_decompressed_ahead_reads_whole_or_names_its_damage(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("batchinfer.pipeline.sources.formats.text.AHEAD_BYTES", 1000)
    text = "id,t\n" + "".join(f"{row},é{row * row}\n" for row in range(60_000))
    packed = pa.compress(text.encode(), {"gz": "gzip", "zst": "zstd"}[suffix], asbytes=True)

    def ids(content):
        opened = dataset(write(tmp_path / f"a.csv.{suffix}", content))
        return [each for rows in opened.reader().read(opened.files[0]) for each in rows.columns["id"].to_pylist()]

    assert ids(packed) == list(map(str, range(60_000)))
    with pytest.raises(UnreadableFileError, match=r"a\.csv"):
        ids(packed[:-500])
