"""The ai.onnx.ml operators other than trees: against ONNX Runtime, and on Arrow's strings."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from batchinfer.runtime import Engine, ModelError, RunError, load_graph, prepare
from batchinfer.runtime.backends.cpu.kernels.tabular.columns import BlockedJoin, NarrowArgMax
from batchinfer.runtime.execute import ArrowStrings

from ..forests import one_node
from ..harness import assert_close, floats, guarded_engine, model_from, ops_of, run_onnxruntime, run_reference, targets

X = np.float32([[1, -2, 0.5], [0, 0, 0], [-4, -3, -1e-3], [7, 2, 2]])
GAPS = np.float32([[np.nan, 1, 2], [-0.0, np.nan, 1.5]])
INTEGERS = np.int64([[3, -1, 2**24 + 1], [-1, 0, 2]])
WORDS = np.array([["b", ""], ["née", "B"], ["a", "b"]], object)
THREE = [0.3, -1.7, 2.0]
CATEGORIES = {"cats_strings": ["a", "b", "née", "b"], "cats_int64s": [3, 2, 3, 0]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        *(("Scaler", [x], {"offset": THREE, "scale": THREE}) for x in (X, X[0], INTEGERS, INTEGERS.astype(float))),
        ("Scaler", [X], {"offset": [0.1], "scale": [3.0]}),
        ("Imputer", [GAPS], {"imputed_value_floats": THREE, "replaced_value_float": np.nan}),
        ("Imputer", [GAPS], {"imputed_value_floats": [9.0], "replaced_value_float": 0.0}),
        ("Imputer", [INTEGERS], {"imputed_value_int64s": [4, 5, 6], "replaced_value_int64": -1}),
        ("Binarizer", [X], {"threshold": 0.5}),
        ("ArrayFeatureExtractor", [X, np.int64([2, 0, 2])], {}),
        ("ArrayFeatureExtractor", [WORDS[0], np.int64([[1], [0], [1]])], {}),
        ("FeatureVectorizer", [INTEGERS, INTEGERS, INTEGERS], {"inputdimensions": [2, 4, 3]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": CATEGORIES["cats_strings"]}),
        *(("OneHotEncoder", [x], {"cats_int64s": [2, 1, -1]}) for x in (INTEGERS, GAPS)),
        *(("CategoryMapper", [x], CATEGORIES | {"default_int64": 8}) for x in (WORDS, INTEGERS)),
        *(("LabelEncoder", [x], {"opset": 1, "classes_strings": ["a", "b", "c"]}) for x in (WORDS, INTEGERS)),
        ("LabelEncoder", [GAPS], {"opset": 4, "keys_floats": [2.0, np.nan, 0.0], "values_int64s": [1, 2, 3]}),
        ("LabelEncoder", [WORDS], {"keys_strings": ["b", "a"], "values_floats": [0.5, 1.0], "default_float": np.nan}),
        ("LabelEncoder", [WORDS], {"keys_strings": ["b"], "values_strings": ["c"]}),
        (
            "LabelEncoder",
            [WORDS],
            {"opset": 4, "keys_strings": ["a"], "values_tensor": np.int16([3]), "default_tensor": np.int16([42])},
        ),
    ],
)
def test_preprocessing_is_exactly_onnxruntimes(op, inputs, attributes):
    inputs = {f"x{at}": x for at, x in enumerate(inputs)}
    model = one_node(op, inputs, **attributes)
    expected, prepared = run_onnxruntime(model, inputs), prepare(load_graph(model), delegate=False)
    assert load_graph(model).outputs[0].rank == expected["y0"].ndim
    assert_close(run_reference(model, inputs), expected, 0)
    assert_close(Engine(pickle.loads(pickle.dumps(prepared))).run(inputs), expected, 0)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    for x in (np.vstack([X, GAPS]), INTEGERS[0]):
        model = one_node("Normalizer", {"x": x}, norm=norm)
        assert_close(Engine.load(model, delegate=False).run({"x": x}), run_onnxruntime(model, {"x": x}), 1e-6)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(
    ("op", "scores", "attributes"),
    [
        ("LinearClassifier", 2, {"outputs": 2, "classlabels_strings": ["no", "yes"]}),
        ("LinearClassifier", 3, {"outputs": 2, "classlabels_ints": [7, 5, 9]}),
        ("LinearRegressor", 2, {"targets": 2}),
    ],
)
def test_linear_models_run_on_the_packed_product(op, scores, attributes, transform):
    weights = {"coefficients": floats(3 * scores).tolist(), "intercepts": THREE[:scores]}
    model = one_node(op, {"x": X}, **weights, **attributes, post_transform=transform)
    assert "Dense" in ops_of(model)
    assert_close(Engine.load(model, delegate=False).run({"x": X}), run_onnxruntime(model, {"x": X}), 1e-6)


@pytest.mark.parametrize("rows", [0, 4])
def test_zip_map_gives_a_dictionary_for_each_row(rows):
    model = one_node("ZipMap", {"x": X}, classlabels_strings=["a", "b", "c"])
    assert Engine.load(model, delegate=False).run({"x": X[:rows]}) == run_onnxruntime(model, {"x": X[:rows]})


@pytest.mark.parametrize(
    ("op", "x", "attributes", "error", "message"),
    [
        ("Scaler", X[:, :1], {"offset": THREE, "scale": THREE}, ModelError, "3 values for 1 features"),
        ("LabelEncoder", X, {"keys_floats": THREE, "values_floats": [1.0]}, ModelError, "3 keys for 1 values"),
        ("LabelEncoder", X, {"keys_strings": ["a"], "values_floats": [1.0]}, ModelError, "strings cannot be compared"),
        ("ZipMap", X, {"classlabels_int64s": [0, 1]}, ModelError, "for 2 classes"),
        ("Binarizer", GAPS, {}, RunError, "NaN"),
        (
            "OneHotEncoder",
            WORDS,
            {"cats_strings": ["", "a", "b", "B"], "zeros": 0},
            RunError,
            "'née' is not a category",
        ),
    ],
)
def test_errors_name_their_cause(op, x, attributes, error, message):
    with pytest.raises(error, match=message):
        Engine.load(one_node(op, {"x": x}, **attributes), delegate=False).run({"x": x})


ENCODE = 'ai.onnx.ml.LabelEncoder<keys_strings = ["x", "née", ""], values_int64s = [1, 2, 3]>'
IMPUTE = """flags = ai.onnx.ml.LabelEncoder<keys_strings = ["?", "x"], values_int64s = [1, 1], default_int64 = 0>(a)
    missing = Cast<to = 9>(flags)  moved = Where(missing, fill, a)"""


@pytest.mark.parametrize(
    "arrow",
    [
        pytest.param(pa.array, id="plain"),
        pytest.param(lambda x: pa.array(["skipped", *x], pa.large_string())[1:], id="large-and-sliced"),
        pytest.param(lambda x: pa.array(x, pa.string_view()), id="view"),
        pytest.param(lambda x: pa.array(x).dictionary_encode(), id="dictionary"),
        pytest.param(lambda x: pa.chunked_array([x[:2], [], x[2:]]).dictionary_encode(), id="chunked-dictionary"),
        pytest.param(lambda x: pa.chunked_array([x[:2], [], x[2:]]), id="chunked"),
    ],
)
@pytest.mark.parametrize(
    "moves",
    [
        "moved = Identity(a)",
        "moved = Concat<axis = 1>(a, b)",
        "both = Concat<axis = 1>(a, b)  moved = Gather<axis = 1>(both, one)",
        "both = Concat<axis = 1>(a, b)  moved = Gather<axis = 1>(both, scalar)",
        "both = Concat<axis = 1>(a, b)  moved = Slice(both, one, two, one)",
        "all = Concat<axis = -1>(a, b, a)  moved = ai.onnx.ml.ArrayFeatureExtractor(all, pair)",
        "both = Concat<axis = 1>(a, b)  moved = Reshape(both, flat)",
        IMPUTE,
    ],
)
def test_arrow_strings_never_become_python_objects(arrow, moves, monkeypatch):
    constants = {"one": [1], "two": [2], "scalar": 1, "pair": [2, 1], "flat": [-1], "fill": np.array(["née"], object)}
    model = model_from(f"g (string[N, 1] a, string[N, 1] b) => (y) {{ {moves}  y = {ENCODE}(moved) }}", **constants)
    columns = {"a": ["x", "?", "née", None, "a long string, not inline"], "b": ["", "x", "X", "x", "née"]}
    objects = {
        name: np.array([x or "null" * (x is None) for x in column], object)[:, None] for name, column in columns.items()
    }
    engine, expected = Engine.load(model, delegate=False), run_onnxruntime(model, objects)
    assert_close(engine.run(objects), expected)
    monkeypatch.setattr(ArrowStrings, "__array__", None)
    assert_close(engine.run({name: arrow(column) for name, column in columns.items()}), expected)


@targets
def test_nested_concats_and_one_hot_vectors_are_written_once(target):
    model = model_from(
        """g (float[N, 1] a, float[N, 19] b, int64[N, 1] c) => (y) {
            hot = ai.onnx.ml.OneHotEncoder<cats_int64s = [2, 0, 1]>(c)
            twice = Concat<axis = -1>(hot, hot)  flat = Reshape(twice, shape)
            numbers = Concat<axis = 1>(a, b)  y = Concat<axis = 1>(numbers, flat, a) }""",
        shape=[-1, 6],
    )
    assert ops_of(model) == ["Lookup", "JoinColumns"]
    engine = guarded_engine(model, target, BlockedJoin, threads=2)
    for rows in (1, 150, 151, 152, 500):
        inputs = {"a": floats(rows, 1), "b": floats(rows, 19), "c": np.arange(rows)[:, None] % 5 - 1}
        assert_close(engine.run(inputs), run_onnxruntime(model, inputs), 0)
    with pytest.raises(RunError, match="cannot be joined"):
        engine.run(inputs | {"a": floats(3, 1)})


@targets
@pytest.mark.parametrize(("kind", "dtype", "width"), [("float", np.float32, 2), ("double", np.float64, 7)])
def test_narrow_argmax_breaks_ties_and_nan_as_its_reference(target, kind, dtype, width):
    model = model_from(f"g ({kind}[N, {width}] x) => (y) {{ y = ArgMax<axis = 1>(x) }}")
    engine = guarded_engine(model, target, NarrowArgMax)
    for rows in (1, 4, 7, 1024, 1029):
        x = np.random.default_rng(rows).choice([0, 1, 1, -np.inf, np.nan], (rows, width)).astype(dtype)
        assert_close(engine.run({"x": x}), run_reference(model, {"x": x}))


def test_a_column_of_arrows_null_type_is_looked_up_as_missing_strings():
    engine = Engine.load(model_from(f"g (string[N] a) => (y) {{ y = {ENCODE}(a) }}"))
    assert_close(engine.run({"a": pa.nulls(2)}), engine.run({"a": pa.nulls(2, pa.string())}))
