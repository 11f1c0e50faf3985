"""On a CPU that we have not tuned for, the delegate gets the large products, and results stay right."""

import numpy as np
import onnx
import pytest

from batchinfer.runtime import PRECISIONS, Engine, Target, load_graph, prepare

from ... import encoders
from ...forests import one_node, random_forest
from ...harness import assert_close, floats, model_from, ops_of, run_onnxruntime
from ...importers.test_tflite import assert_matches, random_inputs
from ...importers.tflite_files import repaired, run_litert

UNTUNED = Target(Target.host().triple, frozenset())
AVX2 = {"avx", "avx2", "f16c", "fma"}


def product(body, x, *weight):
    """A model of one product, and inputs for it."""
    text = f"g (float[n, {', '.join(map(str, x))}] x) => (float[] y) {{ {body} }}"
    return model_from(text, w=floats(*weight, scale=0.1)), {"x": floats(3, *x)}


def dense(depth, width):
    return product("y = MatMul(x, w)", [depth], depth, width)


def steps_of(model, inputs, **options):
    """On the untuned CPU, once its results are checked."""
    engine = Engine.load(model, target=UNTUNED, **options)
    assert_close(engine.run(inputs), run_onnxruntime(model, inputs))
    return engine.model.steps


@pytest.mark.parametrize(
    ("triple", "features", "is_tuned"),
    [
        pytest.param("aarch64-unknown-linux-gnu", set(), False, id="arm"),
        pytest.param("x86_64-unknown-linux-gnu", {"avx", "f16c", "popcnt"}, False, id="avx"),
        pytest.param("x86_64-unknown-linux-gnu", AVX2 - {"fma"}, False, id="avx2-without-fma"),
        pytest.param("x86_64-unknown-linux-gnu", AVX2, True, id="avx2"),
        pytest.param(
            "x86_64-unknown-linux-gnu", AVX2 | {f"avx512{x}" for x in ("f", "bw", "dq", "vl")}, True, id="512"
        ),
    ],
)
def test_which_cpus_are_tuned_for(triple, features, is_tuned):
    assert Target(triple, frozenset(features)).is_tuned == is_tuned


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        pytest.param(*dense(72, 72), id="just-large"),
        pytest.param(*product("y = Gemm<transB = 1>(x, w)", [200], 100, 200), id="gemm"),
        pytest.param(*product("y = Conv<pads = [1, 1, 1, 1]>(x, w)", [16, 9, 9], 16, 16, 3, 3), id="convolution"),
    ],
)
def test_a_large_product_is_left_only_on_an_untuned_cpu_with_a_delegate(model, inputs):
    assert [step.op for step in steps_of(model, inputs)] == ["Delegate"]
    assert "Delegate" not in [step.op for step in steps_of(model, inputs, delegate=False)]
    assert not any("Delegate" in ops_of(model, target=target) for target in Target.available() if target.is_tuned)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        pytest.param(*dense(64, 64), id="just-small"),
        pytest.param(*dense(2000, 3), id="few-classes"),
        pytest.param(*product("y = Conv<group = 128>(x, w)", [128, 9, 9], 128, 1, 3, 3), id="depthwise"),
        pytest.param(encoders.encoder(), encoders.batch(5, 2), id="small-transformer"),
    ],
)
def test_small_products_stay_ours(model, inputs):
    assert [step.op for step in steps_of(model, inputs)] == ops_of(model, target=UNTUNED, delegate=False)


def test_a_forest_stays_ours_between_large_products():
    trees = random_forest(np.random.default_rng(0), [30] * 20, targets=[range(80)])
    forest = one_node("TreeEnsembleRegressor", {"h": floats(1, 80)}, n_targets=80, **trees)
    model, inputs = product("h = MatMul(x, w)  y = MatMul(y0, w)", [80], 80, 80)
    model.graph.node.insert(1, forest.graph.node[0])
    assert [step.op for step in steps_of(model, inputs) if step.op != "Elementwise"] == [
        "Delegate",
        "Forest",
        "Delegate",
    ]


@pytest.mark.parametrize("delegate", [True, False])
def test_no_narrow_precision_is_offered_or_claimed(delegate):
    model, inputs = dense(200, 200)
    offered = prepare(load_graph(model), UNTUNED, delegate=delegate, precisions=PRECISIONS)
    assert [list(step.variants) for step in offered.steps] == [["float32"]]
    assert [step.precision for step in steps_of(model, inputs, delegate=delegate, precision="int8")] == ["float32"]


@pytest.mark.parametrize("name", ["mnist", "mnist_quant", "xgboost_wine"])
def test_a_small_public_model_stays_ours(shared_data, name):
    model = onnx.load(shared_data / "models/onnx" / name / "model.onnx")
    assert "Delegate" not in [step.op for step in steps_of(model, random_inputs(load_graph(model)))]


@pytest.mark.parametrize(
    "name",
    ["mobilenet_uint8/mobilenet_v1_0.25_128_quant", "resnet8/pretrainedResnet", "resnet8/pretrainedResnet_quant"],
)
def test_a_tflite_model_keeps_its_rounding_around_the_delegate(shared_data, name):
    path = shared_data / "models/tflite" / f"{name}.tflite"
    engine, inputs = Engine.load(path, target=UNTUNED), random_inputs(load_graph(path), rows=2)
    assert "Delegate" in [step.op for step in engine.model.steps]
    assert_matches(engine.run(inputs), run_litert(repaired(path.read_bytes()), inputs), steps=1)


@pytest.mark.parametrize("spelling", encoders.ATTENTIONS)
def test_attention_goes_with_the_large_products_around_it(spelling):
    model = encoders.encoder(spelling, "mean")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(encoders.WIDTH, 80, scale=0.1), "up"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(80, 80, scale=0.1), "large"))
    model.graph.node[-1].output[0] = "pooled"
    model.graph.node.extend(map(onnx.parser.parse_node, ["wider = MatMul(pooled, up)", "y = MatMul(wider, large)"]))
    ops = {step.op for step in steps_of(model, encoders.batch(5, 2))}
    assert "Delegate" in ops and not ops & {"FusedAttention", "MatMul"}
    assert "FusedAttention" in ops_of(model, target=UNTUNED, delegate=False)
