"""How the input is cut."""

import time
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.pipeline.output.parts import Part
from batchinfer.pipeline.output.writer import ParquetWriter
from batchinfer.pipeline.schedule import Backlog, backlog
from batchinfer.pipeline.sources import Layout, Position, Reader, Span
from batchinfer.pipeline.sources.shards import reading
from batchinfer.pipeline.storage.locations import Location
from batchinfer.pipeline.workers import loop as worker

from ..harness import FakePool, assert_finished, job, parts, submit, write_files


def file(rows, group=None, *, counted=True, bytes_per_row=100):
    return SimpleNamespace(
        name="file",
        size=rows * bytes_per_row,
        rows=rows if counted else None,
        estimated_rows=rows,
        bytes_per_row=bytes_per_row,
        seek_rows=(0,) if not counted else group and tuple(range(0, rows, group)),
    )


def whole(files):
    return Backlog(Layout(dict(enumerate(files))), [Span(Position(0), Position(len(files)))])


def drain(queue, workers):
    return list(iter(lambda: queue.take(workers, idle=True), None))


files = st.builds(file, st.integers(0, 300), st.none() | st.integers(1, 400), counted=st.booleans())
places = st.builds(Position, st.integers(0, 5), st.integers(0, 900))


@given(st.lists(files, min_size=6, max_size=6), places, places, st.integers(1, 500))
def test_a_cut_lies_inside_its_span_and_divides_a_large_one(files, one, other, rows):
    layout = Layout(dict(enumerate(files)))
    span = Span(
        *sorted(
            Position(n, min(row, max(0, files[n].rows - 1)) if files[n].rows is not None else row)
            for n, row in (one, other)
        )
    )
    if span.start < span.stop:
        cut = layout.cut(span, rows)
        assert span.start < cut <= span.stop
        assert span.start < layout.unit_stop(span) <= span.stop
        assert cut < span.stop or layout.rows(span) < 2 * rows


def test_shards_are_a_few_seconds_long_and_shorter_at_the_end():
    queue = whole([file(1418, 1418)] * 8)
    queue.measure(200, 1.0)
    seconds = [queue.seconds_for(shard.rows) for shard in drain(queue, 2)]
    assert seconds[0] == pytest.approx(backlog.SHARD_SECONDS)
    assert max(seconds) <= 1.5 * backlog.SHARD_SECONDS
    assert max(seconds[-3:]) < 2 * backlog.TAIL_SECONDS


def test_shards_grow_for_a_step_that_is_slow_to_call():
    queue, shards = whole([file(10_000)]), 0
    queue.measure(1, 5.0, 15.0)
    while shard := queue.take(2, idle=True):
        queue.measure(shard.rows, 5.0, 15.0)
        shards += 1
    assert shards < 20


def test_cheap_rows_are_cut_at_row_groups():
    queue = whole([file(2_500_000, 131_072)] * 8)
    queue.measure(5_000_000, 1.0)
    assert all(shard.span.start.row % 131_072 == 0 for shard in drain(queue, 2))


@pytest.mark.parametrize(("rows_per_second", "is_cut"), [(None, False), (5e6, False), (1e4, True)])
def test_a_large_row_group_is_cut_only_for_a_slow_model(rows_per_second, is_cut):
    queue = whole([file(1_000_000, 1_000_000, bytes_per_row=200)] * 2)
    if rows_per_second:
        queue.measure(rows_per_second, 1.0)
    assert (queue.take(2, idle=True).rows < 1_000_000) == is_cut


def test_many_small_files_make_few_shards():
    queue = whole([file(10, 10)] * 10_000)
    queue.measure(10_000, 1.0)
    assert len(drain(queue, 2)) < 30


@pytest.mark.parametrize(("rows", "workers"), [(0, 1), (50, 1), (100, 2), (100_000, backlog.FIRST_WORKERS)])
def test_a_small_input_starts_few_workers(rows, workers):
    assert whole([file(rows)]).useful_workers() == workers


def test_a_shard_that_costs_more_than_was_thought_ends_early(tmp_path, monkeypatch):
    pool = FakePool()
    monkeypatch.setattr("batchinfer.pipeline.schedule.scheduler.Scheduler._budget", lambda self, shard: 0.001)
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 1000)
    monkeypatch.setattr(worker, "MAX_CALL_ROWS", 10)
    ids = write_files(tmp_path, [15, 0, 25])
    submit(job(tmp_path, seconds_per_row=0.001), pool)
    assert_finished(tmp_path, ids)
    assert len(parts(tmp_path)) == len(pool.tasks) >= 4


def test_a_shard_that_is_slow_to_open_does_not_end_early_for_that(tmp_path, monkeypatch):
    read = Reader.read
    monkeypatch.setattr(Reader, "read", lambda *arguments: time.sleep(2) or read(*arguments))
    monkeypatch.setattr("batchinfer.pipeline.schedule.scheduler.Scheduler._budget", lambda self, shard: 0.1)
    ids = write_files(tmp_path, [40])
    submit(job(tmp_path))
    assert_finished(tmp_path, ids)
    assert len(parts(tmp_path)) == 1


@pytest.mark.parametrize(("suffix", "reads"), [(".csv", 1), (".parquet", 2)])
def test_a_file_that_cannot_be_split_is_read_once_and_shared_out(tmp_path, monkeypatch, suffix, reads):
    pool, opened = FakePool(), []
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 30_000)
    monkeypatch.setattr(reading, "CHUNK_BYTES", 1)
    monkeypatch.setattr(backlog, "MAX_SKIP_SECONDS", 0)
    monkeypatch.setattr(backlog, "MAX_UNCUT_BYTES", 0)
    monkeypatch.setattr(backlog, "MAX_UNSTREAMED_BYTES", 0)
    ids = write_files(tmp_path, [400_000], suffix)
    read = Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, *place: opened.append(place) or read(self, *place))
    submit(job(tmp_path), pool)
    assert_finished(tmp_path, ids)
    assert len(opened) == reads, "a row group's first shard needs no streamer"
    assert len(pool.tasks) > 10


def test_a_part_stores_only_the_values_of_a_large_dictionary_that_it_uses(tmp_path):
    names = pa.table({"name": pa.array(map(str, range(20_000))).dictionary_encode()})
    writer = ParquetWriter(Location.parse(str(tmp_path / "part")))
    writer.write(names[10:13])
    writer.close(Part("", "", Span(Position(0), Position(1)), 3, 3, 0))
    written = pq.read_table(tmp_path / "part")
    assert written.schema == names.schema and written["name"].chunk(0).dictionary.to_pylist() == ["10", "11", "12"]
