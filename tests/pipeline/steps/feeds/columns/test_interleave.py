import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.jobs import Job, RejectedRowsError
from batchinfer.pipeline.steps.feeds.columns import feed
from batchinfer.pipeline.steps.feeds.columns.interleave import Interleaver

from ....harness import write_model

floats = st.sampled_from([np.dtype(np.float32), np.dtype(np.float64)])


@given(floats, floats, st.lists(st.integers(0, 39), min_size=1, max_size=50), st.integers(0, 300), st.integers(0, 300))
def test_any_columns_and_rows_of_a_slice(given, wanted, places, first, rows):
    values = np.random.default_rng(0).standard_normal((40, 603)).astype(given)
    values[3, ::5], values[4, ::7] = np.nan, -np.inf
    batch = pa.record_batch([*values, pa.nulls(603)], list(map(str, range(41))))[3:]
    matrix = Interleaver(places, given, wanted)(batch, first, rows)
    np.testing.assert_array_equal(matrix, values.T[3 + first : 3 + first + rows, places].astype(wanted), strict=True)


def test_nulls_and_overflows_are_left_to_the_slow_way():
    interleave = Interleaver([0], np.dtype(np.float64), np.dtype(np.float32))
    batch = pa.record_batch({"x": [1.0, 1e300, None]})
    assert interleave(batch, 0, 1) is None and interleave(batch[:2], 0, 2) is None
    assert interleave(batch[:2], 0, 1).tolist() == [[1]]


def test_an_overflow_in_a_long_table_rejects_its_row_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "CACHED_VALUES", 1)
    write_model(tmp_path / "model.onnx")
    x = np.arange(5000.0)
    x[3333] = 1e300
    with pytest.raises(RejectedRowsError, match="within the model's type") as caught:
        Job(model=str(tmp_path / "model.onnx")).score({"id": x})
    assert list(caught.value.errors) == [3333] and len(caught.value.table) == 4999
