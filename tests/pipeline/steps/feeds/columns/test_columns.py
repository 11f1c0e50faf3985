import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.rows.rows import Rows


def identity(type_="float", shape="N"):
    return f"g ({type_}[{shape}] x) => ({type_}[{shape}] y) {{ y = Identity(x) }}"


def stump(type_="float"):
    """1 where x <= 1, else 2. A missing value goes left."""
    return f"""g ({type_}[N,1] x) => (float[N,1] y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
            nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[1.0,0.0,0.0],
            nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], nodes_missing_value_tracks_true=[1,0,0],
            target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]>(x) }}"""


def test_a_pattern_binds_in_natural_order_whatever_the_order_of_the_file(bench):
    bench.save("g (float[N,12] x) => (float[N,1] y) { y = MatMul(x, w) }", w=np.float32(2.0 ** np.arange(12))[:, None])
    columns = {f"f{i}": np.float32(np.eye(12)[i]) for i in range(12)}
    for rows in (columns, dict(reversed(columns.items()))):
        assert bench.values(rows, inputs={"x": "f*"}) == [2.0**i for i in range(12)]
        assert ", ".join(columns) in bench.explain(rows, inputs={"x": "f*"})


def test_a_name_that_looks_like_a_pattern_is_a_name_first(bench):
    bench.save(identity())
    assert bench.values({"size[m]": [1.0], "sizem": [2.0]}, inputs={"x": "size[m]"}) == [1.0]


class Celsius(pa.ExtensionType):
    """Such a type cannot be hashed."""

    def __init__(self):
        super().__init__(pa.float32(), "celsius")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def test_a_users_extension_type_is_read_as_its_storage(bench):
    bench.save(identity(shape="N,2"))
    rows = {"a": pa.ExtensionArray.from_storage(Celsius(), pa.array([1.5], pa.float32())), "b": [2.0]}
    assert bench.values(rows, inputs={"x": ["a", "b"]}) == [[1.5, 2.0]]


def test_the_first_column_of_an_unusable_type_is_named(bench):
    bench.save(identity(shape="N,3"))
    with pytest.raises(SpecError, match="Column 'b' is struct"):
        bench.score({"a": [1.0], "b": [{"q": 1}], "c": [{"r": 1}]}, inputs={"x": ["a", "b", "c"]})


def test_many_rows_keep_their_order_around_rejected_ones(bench):
    bench.save(identity(shape="N,2"))
    a = np.arange(10_000.0)
    scored = bench.score({"a": pa.array(a, mask=a % 4111 == 7), "b": -a}, inputs={"x": ["a", "b"]}, keep=["b"])
    assert list(scored.errors) == [7, 4118, 8229]
    assert scored.table["y"].to_pylist() == [[-b, b] for b in scored.table["b"].to_pylist()]


@pytest.mark.parametrize(
    "kept",
    [
        pytest.param(pa.array([9007199254740993, 0, None]), id="int64-past-a-double"),
        pytest.param(pa.array(["001", "", None], pa.string_view()), id="string-view"),
        pytest.param(pa.array(["a", "b", None]).dictionary_encode(), id="dictionary"),
        pytest.param(pa.array([{"a": [1]}, None, {"a": None}]), id="nested"),
        pytest.param(pa.array([1, 2, 3], pa.timestamp("ns", "Asia/Tokyo")), id="timestamp"),
    ],
)
def test_kept_columns_come_out_as_they_went_in(bench, kept):
    bench.save(identity())
    table = bench.score({"id": kept, "x": [1.0, None, 3.0]}, keep=["id"]).table
    assert table["id"].combine_chunks().equals(pa.concat_arrays([kept[:1], kept[2:]]))


def test_by_default_all_is_kept_but_the_tensors_that_feed_the_model(bench):
    bench.save(identity(shape="N,2"))
    rows = {"id": [1], "x": [[1.0, 2.0]], "other": [[3]], "blob": [b"a"]}
    assert bench.score(rows, keep=None).table.column_names == ["id", "other", "blob", "y"]


def test_an_output_may_not_have_the_name_of_a_kept_column(bench):
    bench.save(identity())
    with pytest.raises(SpecError, match="'y' has the name of a kept column"):
        bench.bind({"x": [1.0], "y": [0]}, keep=None)
    assert bench.values({"x": [1.0], "y": [0]}, keep=["x"]) == [1.0]


def test_float64_is_narrowed_only_for_a_float32_model(bench):
    rows = {"x": [1.0, 1.00000001]}
    bench.save(stump())
    assert bench.values(rows) == [1.0, 1.0]
    assert "float64 is narrowed to float32" in bench.explain(rows)
    bench.save(stump("double"))
    assert bench.values(rows) == [1.0, 2.0]
    assert "narrowed" not in bench.explain(rows)


@pytest.mark.parametrize(
    ("type_", "column", "expected"),
    [
        pytest.param("float", [1e39, -np.inf, 1e-60], [None, -np.inf, 0.0], id="float-overflow"),
        pytest.param("float16", [70_000, 3], [None, 3.0], id="half-overflow"),
        pytest.param("int64", [1.5, 2.0, 2.0**63, np.nan, np.inf], [None, 2, None, None, None], id="fraction"),
        pytest.param("int32", [2**31, -(2**31)], [None, -(2**31)], id="int-overflow"),
        pytest.param("int64", pa.array([2**63, 1], pa.uint64()), [None, 1], id="unsigned"),
        pytest.param("uint8", [-1, 255], [None, 255], id="negative"),
        pytest.param("bool", [0, 1, 2], [False, True, None], id="bool-input"),
        pytest.param("float", [True, None, False], [1.0, None, 0.0], id="bool-column"),
        pytest.param("float", [Decimal("1.25")], [1.25], id="decimal"),
        pytest.param("int64", [Decimal("9007199254740993.0"), Decimal("0.5")], [2**53 + 1, None], id="decimal-to-int"),
        pytest.param("float", [" 1.5 ", "abc", "", None, "1e39"], [1.5, None, None, None, None], id="text"),
        pytest.param("float", pa.array([2, None, 2]).dictionary_encode(), [2.0, None, 2.0], id="dictionary"),
        pytest.param("float", pa.nulls(2), [None, None], id="only-nulls"),
        pytest.param("string", [7, None], ["7", None], id="int-as-string"),
        pytest.param("string", pa.array(["a", None], pa.string_view()), ["a", None], id="string-view"),
        pytest.param("string", pa.array(["a", "b", "a"]).dictionary_encode(), ["a", "b", "a"], id="categorical"),
    ],
)
def test_a_value_is_converted_or_its_row_rejected(bench, type_, column, expected):
    bench.save(identity(type_))
    scored = bench.score({"x": column})
    assert list(scored.errors) == [row for row, value in enumerate(expected) if value is None]
    assert scored.table["y"].to_pylist() == [value for value in expected if value is not None]
    assert all("'x'" in reason for reason in scored.errors.values())


def test_several_string_columns_fill_one_input(bench):
    bench.save(identity("string", "N,2"))
    rows = {"a": pa.array(["p", None, "q"], pa.large_string()), "b": pa.array(["r", "s", "t"]).dictionary_encode()}
    assert bench.values(rows, inputs={"x": ["a", "b"]}) == [["p", "r"], ["q", "t"]]


def test_lists_stand_beside_plain_columns(bench):
    bench.save(identity(shape="N,3"))
    scored = bench.score({"a": [1, 2, 3], "v": [[4, 5], [6], [7, 8]]}, inputs={"x": ["a", "v"]})
    assert scored.table["y"].to_pylist() == [[1, 4, 5], [3, 7, 8]]
    assert "has shape [1], but the model takes [2]" in scored.errors[1]


def test_kept_text_is_parsed_by_its_files_decimal_mark(bench):
    bench.save(identity())
    bound = bench.bind({"x": ["1,5"], "unused": [0]}, keep=["x", "_row"])
    assert (bound.columns, bound.required, bound.numbers) == (["x", "_row"], ["x"], {})
    assert bench.bind({"x": ["1,5"]}).numbers == {"x": pa.float32()}
    columns = pa.record_batch({"x": ["1.000,5", "?", "one"], "_row": [7, 8, 9]})
    scored = bound.prepare().open().score(Rows(columns, np.arange(3), {1: "unreadable"}, decimal=","), {})
    assert scored.columns.to_pylist() == [{"x": "1.000,5", "_row": 7, "y": 1000.5}]
    assert scored.rejected == {1: "unreadable", 2: "column 'x': 'one' does not fit float"}


def test_a_null_into_a_dense_layer_rejects_its_row_and_nan_is_counted(bench):
    bench.save("g (float[N,1] x) => (float[N,1] y) { y = MatMul(x, w) }", w=np.float32([[2]]))
    scored = bench.score({"x": [None, np.nan, 1.0]})
    assert "'x' is null" in scored.errors[0]
    assert scored.findings.rows == {("x", "nulls"): 1, ("y", "not_finite"): 1}


def test_null_and_nan_follow_a_trees_route_for_missing_values(bench):
    bench.save(stump().replace("tracks_true=[1", "tracks_true=[0"))
    scored = bench.score({"x": [None, np.nan, 0.0]})
    assert scored.table["y"].to_pylist() == [2.0, 2.0, 1.0]
    assert scored.findings.rows == {("x", "nulls"): 1}


@pytest.mark.parametrize(
    ("type_", "body", "expected"),
    [
        pytest.param(
            "int64",
            "i = ai.onnx.ml.Imputer<imputed_value_int64s=[7], replaced_value_int64=-5>(x) y = Cast<to=1>(i)",
            [7, 0],
            id="int-imputer",
        ),
        pytest.param(
            "int64",
            "f = Cast<to=1>(x) y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=nan>(f)",
            [7, 0],
            id="int-cast-to-float-first",
        ),
        pytest.param("float", "n = IsNaN(x) y = Where(n, seven, x)", [7, 0], id="is-nan"),
        pytest.param(
            "float",
            "s = Mul(x, seven) y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=-1.0>(s)",
            [0],
            id="marker-scaled-away",
        ),
        pytest.param(
            "float",
            "i = ai.onnx.ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=nan>(x) y = Add(i, x)",
            [0],
            id="also-bypasses-the-imputer",
        ),
    ],
)
def test_a_null_is_accepted_only_where_the_graph_handles_it(bench, type_, body, expected):
    bench.save(f"g ({type_}[N,1] x) => (float[N,1] y) {{ {body} }}", seven=np.float32(7))
    assert bench.values({"x": [None, 0]}) == expected


def test_a_graph_that_mixes_rows_runs_one_row_a_call(bench):
    bench.save(
        "g (float[N,2] x) => (float[N,2] y) { q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z) }"
    )
    rows = {"x": [[0.01, 0.02], [1000.0, -1000.0]]}
    assert bench.values(rows)[0] == bench.values({"x": rows["x"][:1]})[0] == pytest.approx([0.01, 0.02], rel=0.01)
    assert "one row a call" in bench.explain(rows)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_fixed_batch_size_takes_any_number_of_rows(bench, batch_size):
    bench.save(identity(shape=f"{batch_size},2"))
    rows = [[i, -i] for i in range(7)]
    assert bench.values({"x": [*rows, None]}) == rows


def test_inputs_without_a_batch_axis_take_one_row_each_call(bench):
    bench.save("g (float[3] x, float k) => (float[3] y) { y = Mul(x, k) }")
    assert bench.values({"x": [[1, 2, 3], [4, 5, 6]], "k": [2, 10]}) == [[2, 4, 6], [40, 50, 60]]


def test_a_lone_input_finds_the_only_column_that_fits(bench):
    bench.save(identity(shape="N,2"))
    assert bench.values({"id": [1], "pixels": [[1.0, 2.0]]}) == [[1.0, 2.0]]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        pytest.param({"a": [1], "b": [2]}, {}, r"in the order of training: `inputs: \{x:", id="order-is-not-guessed"),
        pytest.param({"age": [1]}, {"inputs": {"x": ["agee"]}}, "Did you mean 'age'", id="misspelt-column"),
        pytest.param({"a": [1]}, {"inputs": {"z": "a"}}, "no input 'z'", id="misspelt-input"),
        pytest.param({"a": [1]}, {"inputs": {"x": "a*"}}, r"takes \[2\] a row, but it is given 1", id="too-few"),
        pytest.param({"x": [[datetime.date.min] * 2]}, {}, "date32.* takes float", id="dates-have-no-one-number"),
        pytest.param({"x": pa.array([[1] * 3], pa.list_(pa.int8(), 3))}, {}, r"shape \[3\]", id="wrong-length"),
        pytest.param({"x": [[1, 2]]}, {"keep": ["idd"]}, "output.keep", id="misspelt-kept-column"),
    ],
)
def test_what_cannot_be_bound_is_refused(bench, rows, options, message):
    bench.save(identity(shape="N,2"))
    with pytest.raises(SpecError, match=message):
        bench.bind(rows, **options)


def test_a_channels_last_tensor_is_not_folded_into_a_channels_first_input(bench):
    bench.save(identity(shape="N,3,2,2"))
    with pytest.raises(SpecError, match=r"has shape \[2, 2, 3\]"):
        bench.bind({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((1, 2, 2, 3), np.float32))})


def test_a_damaged_model_is_refused(bench):
    (bench.folder / "model.onnx").write_bytes(b"not a model")
    with pytest.raises(SpecError, match=r"model\.onnx"):
        bench.bind({"x": [1.0]})
