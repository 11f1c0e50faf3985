import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.pipeline.output import reporter
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.output.reporter import Entry, History, read_history

from ..harness import job, submit, write_files


def test_a_run_leaves_its_history_and_one_that_scores_nothing_keeps_it(tmp_path):
    write_files(tmp_path, [100, 200])
    options, output = job(tmp_path, raises=[7], run={"max_rejected": 1}), Output.at(str(tmp_path / "out"))
    assert read_history(output) is None
    result = submit(options)
    entries = read_history(output).entries
    assert (len(entries), sum(e.rows for e in entries), sum(e.rejected for e in entries)) == (result.parts, 300, 1)
    assert sum(entry.seconds["write"] for entry in entries) == pytest.approx(result.stage_seconds["write"])
    submit(options)
    assert read_history(output).entries == entries


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5)), min_size=30))
def test_a_long_history_stays_small_and_loses_no_rows(shards):
    record, now = History(), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reporter, "MAX_ENTRIES", 12)
        for worker, pause in shards:
            record.add(Entry(worker, now := now + pause, 10, 1, {"model": 2}))
    assert len(record.entries) <= 12 and record.entries == sorted(record.entries, key=lambda entry: entry.finished)
    for name in "abc":
        own, count = [each for each in record.entries if each.worker == name], [w for w, _ in shards].count(name)
        assert (sum(each.rows for each in own), sum(each.seconds["model"] for each in own)) == (10 * count, 2 * count)
