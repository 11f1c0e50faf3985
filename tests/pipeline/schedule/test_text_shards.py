"""Files whose rows nobody has counted: no shard lies past their end, and none parses them again."""

import gzip
import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.pipeline.schedule import Backlog, Chunk
from batchinfer.pipeline.sources import InputFile, Layout, Position, Reader, Span
from batchinfer.pipeline.storage.locations import Location

from ..harness import FakePool, assert_finished, job, parts, submit


def layout_of(sizes):
    """Each is a file's rows and its estimate, or None if it has been counted."""
    file = InputFile("file", Location("", "file"), 1000, 0)
    files = [
        file.counted(rows, 1000, (0,)) if guess is None else file.estimated(rows and guess, 50) for rows, guess in sizes
    ]
    return Layout(dict(enumerate(files)))


def rows_in(layout, span, lengths):
    pieces = layout.pieces(span)
    return [Position(n, row) for n, _, start, stop in pieces for row in range(lengths[n])[start:stop]]


def work_off(queue, lengths, draw):
    """Plays the workers and streamers, with `draw` choosing what happens. Gives the spans of the parts."""
    layout, spans = queue.layout, []
    while queue:
        for shard in list(queue.unread):
            queue.take_unread(shard)
            number, _, start, stop = next(layout.pieces(shard.span))
            left, size = len(range(lengths[number])[start:stop]), draw(st.integers(1, 60))
            end = Position(number + 1) if stop is None else Position(number, stop)
            span = Span(Position(number, start), Position(number, start + size) if size < left else end)
            queue.add_chunk(shard, Chunk(span, min(size, left), None))
        if shard := queue.take(3, idle=True):
            rows = rows_in(layout, shard.span, lengths)
            assert shard.chunk or all(piece.file.rows or not piece.start for piece in layout.pieces(shard.span))
            if len(rows) > 1 and draw(st.integers(0, 9)) == 9:
                queue.add_deadly(shard._replace(suspect=True), OSError())
                continue
            done = draw(st.integers(1, 80))
            spans.append(Span(shard.span.start, rows[done] if done < len(rows) else shard.span.stop))
            queue.measure(done, draw(st.sampled_from([1e-3, 1.0, 30.0])))
            queue.add_rest(shard, spans[-1].stop)
    return sorted(spans)


sizes = st.tuples(st.just(0) | st.integers(0, 120), st.none() | st.integers(1, 120) | st.just(10**8))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(sizes, min_size=1, max_size=6), st.data())
def test_parts_cover_the_input_and_none_is_empty_however_wrong_the_estimates(sizes, data):
    layout, lengths = layout_of(sizes), [rows for rows, _ in sizes]
    spans = work_off(Backlog(layout, [Span(Position(0), Position(len(sizes)))]), lengths, data.draw)
    assert [Position(0), *(span.stop for span in spans)] == [*(span.start for span in spans), Position(len(sizes))]
    assert all(rows_in(layout, span, lengths) for span in spans) if any(lengths) else len(spans) == 1


@settings(derandomize=True, deadline=None)
@given(st.data())
def test_gaps_that_earlier_versions_left_past_the_end_are_closed_with_one_part_each(data):
    edges = [(0, 90), (0, 130), (0, 400), (0, 900), (0, 7000), (1, 0), (1, 1), (2, 0)]
    gaps = [Span(Position(*start), Position(*stop)) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    spans = work_off(Backlog(layout_of([(100, 100), (0, 1)]), gaps), [100, 0], data.draw)
    assert spans[-3:] == gaps[1:]
    assert (spans[0].start, spans[-4].stop) == gaps[0] and spans[-4].start.row < 100


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "csv.gz"])
def test_a_slow_step_is_shared_out_and_its_file_is_parsed_twice_at_most(tmp_path, monkeypatch, suffix):
    pool, opened, read = FakePool(), Counter(), Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, file, *rows: opened.update([file.name]) or read(self, file, *rows))
    monkeypatch.setattr("batchinfer.pipeline.schedule.scheduler.FIRST_SECONDS", 0.05)
    monkeypatch.setattr("batchinfer.pipeline.schedule.backlog.TAIL_SECONDS", 0.03)
    (tmp_path / "in").mkdir()
    for name, ids in {"a": [], "b": range(150), "c": []}.items():
        lines = [json.dumps({"id": id}) for id in ids] if suffix == "jsonl" else ["id", *map(str, ids)]
        text = "".join(f"{line}\n" for line in lines).encode()
        (tmp_path / "in" / f"{name}.{suffix}").write_bytes(gzip.compress(text) if suffix == "csv.gz" else text)
    submit(job(tmp_path, seconds_per_row=0.004), pool)
    assert_finished(tmp_path, range(150))
    assert len(pool.tasks) > 3
    assert all(pq.read_metadata(part).num_rows for part in parts(tmp_path))
    assert opened == {f"b.{suffix}": 2}
