import numpy as np
import onnx
import onnx.parser
import pytest

from batchinfer.runtime import Engine, ModelError, load_graph

from ..harness import assert_close, floats, model_from, ops_of, run_onnxruntime


def test_external_data_is_read_and_listed(tmp_path):
    model = model_from("g (float[n, 40] x) => (float[n, 50] y) { y = MatMul(x, w) }", w=floats(40, 50))
    expected = run_onnxruntime(model, {"x": floats(3, 40)})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    assert load_graph(tmp_path / "m.onnx").files == [tmp_path / "m.onnx", tmp_path / "weights.bin"]
    assert_close(Engine.load(tmp_path / "m.onnx").run({"x": floats(3, 40)}), expected)
    with pytest.raises(ModelError, match="loaded by its path"):
        Engine.load((tmp_path / "m.onnx").read_bytes())
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"weights\.bin"):
        Engine.load(tmp_path / "m.onnx")


def saved_apart(folder, location, offset=None, length=None):
    model = model_from("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=floats(4))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset, length)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("location", ["../secret", "a/../../secret", "{}/secret", "soft", "hard", "up/secret"])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, location):
    (tmp_path / "secret").write_bytes(bytes(16))
    (folder := tmp_path / "model").mkdir()
    (folder / "soft").symlink_to(tmp_path / "secret")
    (folder / "up").symlink_to(tmp_path)
    if location == "hard":
        (folder / "hard").hardlink_to(tmp_path / "secret")
    with pytest.raises(ModelError, match="outside"):
        Engine.load(saved_apart(folder, location.format(tmp_path)))


@pytest.mark.parametrize(("offset", "length"), [(-4, 16), (4, 16), (20, None), (0, -1), (0, 1 << 60)])
def test_external_data_must_lie_within_its_file(tmp_path, offset, length):
    (tmp_path / "weights").write_bytes(bytes(16))
    with pytest.raises(ModelError, match="'w' is not within the 16 bytes of weights"):
        load_graph(saved_apart(tmp_path, "weights", offset, length))


def test_external_data_can_be_fetched_from_elsewhere(tmp_path):
    (tmp_path / "blob").write_bytes(np.float32([9, 1, 2, 3, 4]).tobytes())
    graph = load_graph(saved_apart(tmp_path, "./data/weights", 4), fetch={"data/weights": tmp_path / "blob"}.get)
    assert graph.files == [tmp_path / "m.onnx", tmp_path / "blob"]
    assert Engine.load(graph).run({"x": np.zeros(4, np.float32)})["y"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        pytest.param("y = Add(x, w)", "'w', which is missing", id="missing-weight"),
        pytest.param("a = Add(x, y) y = Neg(a)", "cycle", id="cycle"),
        pytest.param("a = Neg(x)", "nothing computes its output 'y'", id="missing-output"),
        pytest.param("y = Neg(x) y = Abs(x)", "computed twice", id="two-producers"),
        pytest.param("y = Imagine(x)", "Imagine", id="unknown-operator"),
        pytest.param("y = Transpose<perm = [1, 0]>(x)", "not for rank 1", id="invalid-node"),
    ],
)
def test_an_incomplete_model_is_refused_at_load(body, message):
    with pytest.raises(ModelError, match=message):
        Engine.load(model_from(f"g (float[4] x) => (float[4] y) {{ {body} }}"))


@pytest.mark.parametrize("content", [b"", b"id,x\n1,2\n", None], ids=["empty", "text", "missing"])
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"m\.onnx"):
        Engine.load(tmp_path / "m.onnx")


def test_constants_and_fixed_sizes_are_folded():
    text = """g (float[n, 6] x) => (float[n, 6] y) {
        t = Transpose(w)  s = Shape(x)  width = Gather(s, one)  f = Cast<to = 1>(width)  scaled = Mul(t, f)
        y = MatMul(x, scaled)
    }"""
    model = model_from(text, w=floats(6, 6), one=1)
    assert ops_of(model) == ["Dense"]
    assert_close(Engine.load(model).run({"x": floats(2, 6)}), run_onnxruntime(model, {"x": floats(2, 6)}))


def test_unsorted_nodes_and_local_functions():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "mine": 1]>
        g (float[n] x) => (float[n] y) { h = Neg(x)  y = mine.Twice(h) }
        <domain: "mine", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }""")
    model.graph.node.reverse()
    np.testing.assert_array_equal(Engine.load(model, delegate=False).run({"x": floats(3)})["y"], -2 * floats(3))


@pytest.mark.parametrize("name", ["mnist", "mnist_quant", "qtdnn", "xgboost_wine"])
def test_public_models_match_onnx_runtime(shared_data, name):
    path = shared_data / "models/onnx" / name / "model.onnx"
    engine = Engine.load(path)
    inputs = {x.name: floats(*(size if isinstance(size, int) else 3 for size in x.shape)) for x in engine.inputs}
    assert_close(engine.run(inputs), run_onnxruntime(onnx.load(path), inputs))


HUGE = "c = ConstantOfShape(sizes) b = ReduceSum<keepdims = 0>(c)"
SMALL = "t () => (float a) { c = ConstantOfShape(one) a = ReduceSum<keepdims = 0>(c) }"
BRANCHES = f"If(yes) <then_branch = {SMALL}, else_branch = e () => (float b) {{ {HUGE} }}>"


@pytest.mark.parametrize(
    "node",
    [
        pytest.param(BRANCHES, id="branches-that-share-a-name"),
        pytest.param(f"Loop(one, yes) <body = l (int64 i, bool k) => (bool k, float b) {{ {HUGE} }}>", id="loop"),
        pytest.param(
            f"Scan(x) <num_scan_inputs = 1, body = s (float r) => (float d) {{ d = {BRANCHES} }}>", id="nested"
        ),
    ],
)
def test_constants_in_subgraphs_count(node):
    text = f"g (float[n] x) => (float[n] y) {{ z = {node} y = Add(x, z) }}"
    assert load_graph(model_from(text, yes=True, one=[1], sizes=[50, 50])).outputs
    with pytest.raises(ModelError, match=r"ConstantOfShape.*limit"):
        load_graph(model_from(text, yes=True, one=[1], sizes=[50_000, 50_000]))
