"""Column to tensor and back, through a model that changes nothing."""

from functools import cache
from math import prod

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.pipeline.steps.feeds import Notes

TYPES = {"float": pa.float32(), "double": pa.float64(), "int64": pa.int64(), "bool": pa.bool_(), "string": pa.string()}
VALUES = {
    "float": st.floats(width=32, allow_nan=False),
    "double": st.floats(allow_nan=False),
    "int64": st.integers(-(2**63), 2**63 - 1),
    "bool": st.booleans(),
    "string": st.text("aé\U0001f600", max_size=3),
}
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


@cache
def scorer(bench, model_type, shape, column_type):
    bench.save(f"g ({model_type}[{shape}] x) => ({model_type}[{shape}] y) {{ y = Identity(x) }}")
    return bench.open(pa.schema({"x": column_type}).empty_table())


def rarely_null(values):
    return st.tuples(st.integers(0, 7), values).map(lambda pair: None if pair[0] == 7 else pair[1])


def sliced_and_chunked(data, array):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(array)), min_size=1, max_size=3)))
    return pa.chunked_array([array[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(array)], strict=True)])


def has_null(cell):
    return cell is None or (isinstance(cell, list) and any(map(has_null, cell)))


def check(scorer, column, is_good=lambda cell: True):
    scored, cells = scorer.score(pa.table({"x": column})), column.to_pylist()
    good = [not has_null(cell) and is_good(cell) for cell in cells]
    assert list(scored.errors) == [row for row in range(len(cells)) if not good[row]]
    assert scored.table["y"].to_pylist() == [cell for cell, keep in zip(cells, good, strict=True) if keep]


@given(st.data(), st.sampled_from(list(TYPES)), st.booleans())
def test_plain_columns(module_bench, data, name, as_dictionary):
    array = pa.array(data.draw(st.lists(rarely_null(VALUES[name]), max_size=20)), TYPES[name])
    array = array.dictionary_encode() if as_dictionary else array
    check(scorer(module_bench, name, "N", array.type), sliced_and_chunked(data, array))


@given(st.data(), st.sampled_from(list(TYPES)), st.sampled_from([*LISTS, lambda type_: pa.list_(type_, 3)]))
def test_rows_of_one_length(module_bench, data, name, list_type):
    type_ = list_type(TYPES[name])
    lengths = {"min_size": 3 if pa.types.is_fixed_size_list(type_) else 2, "max_size": 3}
    array = pa.array(data.draw(st.lists(rarely_null(st.lists(rarely_null(VALUES[name]), **lengths)))), type_)
    check(scorer(module_bench, name, "N,3", type_), sliced_and_chunked(data, array), lambda cell: len(cell) == 3)


@given(st.data(), st.sampled_from(["float", "int64"]), st.sampled_from(LISTS))
def test_rows_of_any_length(module_bench, data, name, list_type):
    cells = data.draw(st.lists(rarely_null(st.lists(rarely_null(VALUES[name]), max_size=4))))
    array = pa.array(cells, list_type(TYPES[name]))
    check(scorer(module_bench, name, "N,L", array.type), sliced_and_chunked(data, array), bool)


@given(st.data())
def test_lists_of_lists(module_bench, data):
    inner = st.sampled_from([2, 2, 2, 2, 1, 3]).flatmap(lambda n: st.lists(VALUES["float"], min_size=n, max_size=n))
    cells = data.draw(st.lists(rarely_null(st.lists(rarely_null(inner), max_size=3))))
    array = pa.array(cells, pa.list_(pa.list_(pa.float32())))
    column = sliced_and_chunked(data, array)
    check(scorer(module_bench, "float", "N,L,2", array.type), column, lambda cell: set(map(len, cell)) == {2})


@given(st.data(), st.sampled_from([(2, 3), (1, 2, 2)]))
def test_tensor_columns(module_bench, data, shape):
    cells = st.lists(VALUES["float"], min_size=prod(shape), max_size=prod(shape))
    type_ = pa.fixed_shape_tensor(pa.float32(), shape)
    array = type_.wrap_array(pa.array(data.draw(st.lists(rarely_null(cells), max_size=6)), type_.storage_type))
    opened = scorer(module_bench, "float", ",".join(map(str, ("N", *shape))), type_)
    check(opened, sliced_and_chunked(data, array))
    assert opened.score(pa.table({"x": array})).table["y"].type == type_


@given(
    st.sampled_from(["int8", "uint32", "int64"]), st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-200, 200))
)
def test_integers_fit_exactly_or_are_rejected(module_bench, name, cells):
    limits, column = np.iinfo(name), pa.chunked_array([cells], pa.int64())
    check(scorer(module_bench, name, "N", pa.int64()), column, lambda cell: limits.min <= cell <= limits.max)


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(pa.FixedShapeTensorArray.from_numpy_ndarray, id="tensor"),
        pytest.param(lambda x: pa.FixedSizeListArray.from_arrays(x.ravel(), 6), id="fixed-size-list"),
        pytest.param(lambda x: pa.ListArray.from_arrays(np.arange(0, 31, 6), x.ravel()), id="list"),
    ],
)
def test_tensor_columns_reach_the_engine_with_no_copy(bench, wrap):
    bench.save("g (float[N,2,3] x) => (float[N,2,3] y) { y = Neg(x) }")
    x = np.arange(30, dtype=np.float32).reshape(5, 2, 3)
    batch = pa.record_batch({"x": wrap(x)})[1:]
    [feed] = bench.bind(batch).prepare().steps[0].feeds.feeds
    fed = feed.load(batch, Notes()).take(slice(1, 3))["x"]
    assert np.shares_memory(fed, x)
    np.testing.assert_array_equal(fed, x[2:4])
