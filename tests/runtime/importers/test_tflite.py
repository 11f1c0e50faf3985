import sys
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from batchinfer.runtime import Engine, ModelError, RunError, Target, load_graph, mixes_rows, prepare

from ..harness import run_reference
from .tflite_files import File, repaired, run_litert

TYPES = ["float32", "int8", "uint8"]
RELU, RELU6, VALID = 1, 3, 1
STRIDES = {"strideH": 1, "strideW": 1}


def random_inputs(graph, rows=6):
    rng = np.random.default_rng(0)
    shapes = {x: (x.shape[0] if isinstance(x.shape[0], int) else rows, *x.shape[1:]) for x in graph.inputs}
    return {
        x.name: (rng.standard_normal(shape) if x.dtype.kind == "f" else rng.integers(0, 256, shape)).astype(x.dtype)
        for x, shape in shapes.items()
    }


def assert_matches(found, expected, steps=0):
    assert list(found) == list(expected)
    for ours, theirs in zip(found.values(), expected.values(), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 2e-5 * np.abs(theirs).max() if theirs.dtype.kind == "f" else steps
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=tolerance)


def check(file, steps=0, target=None):
    graph = load_graph(bytes(file))
    inputs = random_inputs(graph)
    found = Engine(prepare(graph, target, delegate=False)).run(inputs)
    assert_matches(found, run_litert(bytes(file), inputs), steps)
    return graph


def conv(f, x, *shape, hybrid=False, per_channel=True, **fields):
    weights = f.weights(x, *shape, hybrid=hybrid, per_channel=per_channel)
    return f.op("CONV_2D", x, *weights, options="Conv2D", **STRIDES | fields)


def depthwise(f, x, *shape, hybrid=False, **fields):
    weights = f.weights(x, 1, *shape, axis=3, hybrid=hybrid)
    return f.op("DEPTHWISE_CONV_2D", x, *weights, options="DepthwiseConv2D", **STRIDES | fields)


def dense(f, x, *shape, hybrid=False, per_channel=False, **fields):
    weights = f.weights(x, *shape, hybrid=hybrid, per_channel=per_channel)
    return f.op("FULLY_CONNECTED", x, *weights, options="FullyConnected", **fields)


def pool(f, name, x, size, **fields):
    return f.op(name, x, like=x, options="Pool2D", filterHeight=size, filterWidth=size, **STRIDES | fields)


def moved(f, name, x, *constants, **fields):
    return f.op(name, x, *map(f.constant, constants), like=x, **fields)


def residual(f, x):
    y = depthwise(f, conv(f, x, 6, 3, 3, 6, fusedActivationFunction=RELU6), 3, 3, 6, depthMultiplier=1)
    return f.op("ADD", x, y, options="Add", fusedActivationFunction=RELU)


def flatten_as_keras_does(f, x):
    sizes = f.op("SHAPE", x, to=f.tensor("int32"), options="Shape", outType=2)
    bounds = map(f.constant, ([0], [1], [1]))
    rows = f.op("STRIDED_SLICE", sizes, *bounds, to=f.tensor("int32"), options="StridedSlice", shrinkAxisMask=1)
    shape = f.op("PACK", rows, f.constant(-1), to=f.tensor("int32", [2]), options="Pack", valuesCount=2)
    return f.op("RESHAPE", x, shape, like=x)


EXACT = {
    "conv-uneven-padding": lambda f, x: conv(f, x, 19, 3, 2, 6, strideH=2, strideW=2),
    "conv-dilated": lambda f, x: conv(f, x, 5, 3, 3, 6, padding=VALID, dilationHFactor=2, fusedActivationFunction=2),
    "conv-after-pad": lambda f, x: conv(f, moved(f, "PAD", x, [[0, 0], [0, 1], [2, 1], [0, 0]]), 4, 3, 3, 6),
    "depthwise-multiplier": lambda f, x: depthwise(f, x, 3, 3, 12, depthMultiplier=2, strideW=2),
    "residual": residual,
    "dense-flattens": lambda f, x: dense(f, x, 200, 8 * 9 * 6),
    "dense-keeps-axes": lambda f, x: dense(f, x, 20, 6, keepNumDims=True),
    "max-pool": lambda f, x: pool(f, "MAX_POOL_2D", x, 3, strideH=2, fusedActivationFunction=RELU),
    "average-pool-ties": lambda f, x: pool(f, "AVERAGE_POOL_2D", x, 2),
    "sub": lambda f, x: f.op("SUB", x, f.input(1, 8, 9, 6), options="Sub"),
    "mul-broadcasts": lambda f, x: f.op("MUL", x, f.input(1, 1, 1, 6), options="Mul"),
    "mean": lambda f, x: f.op("MEAN", x, f.constant([1, 2]), to=f.activation(scale=0.01), options="Reducer"),
    "relu6": lambda f, x: f.op("RELU6", x),
    "leaky-relu": lambda f, x: f.op("LEAKY_RELU", x, options="LeakyRelu", alpha=0.2),
    "prelu": lambda f, x: f.op("PRELU", x, f.weights(x, 1, 1, 6, per_channel=False)[0]),
    "concatenation": lambda f, x: f.op("CONCATENATION", x, x, like=x, options="Concatenation", axis=-1),
    "split": lambda f, x: f.op(
        "SPLIT", f.constant(3), x, to=[f.activation(), f.activation()], like=x, options="Split", numSplits=2
    ),
    "flatten": flatten_as_keras_does,
    "rows-folded-and-unfolded": lambda f, x: moved(f, "RESHAPE", moved(f, "RESHAPE", x, [-1, 6]), [1, 6, -1]),
    "squeeze": lambda f, x: moved(f, "SQUEEZE", moved(f, "EXPAND_DIMS", x, 1), options="Squeeze", squeezeDims=[1]),
    "transpose": lambda f, x: moved(f, "TRANSPOSE", x, [0, 3, 1, 2]),
    "slice": lambda f, x: moved(f, "SLICE", x, [0, 1, 2, 0], [1, -1, 3, 6]),
    "strided-slice": lambda f, x: moved(
        f, "STRIDED_SLICE", x, [0, -1, 7, 1], [1, 0, 0, 5], [1, 1, -2, 2], options="StridedSlice", endMask=4,
        shrinkAxisMask=2,
    ),
    "resize-nearest": lambda f, x: moved(f, "RESIZE_NEAREST_NEIGHBOR", x, [16, 27], options="ResizeNearestNeighbor"),
    "reduce-max": lambda f, x: moved(f, "REDUCE_MAX", x, [1, 2], options="Reducer", keepDims=True),
    "arg-max": lambda f, x: f.op("ARG_MAX", x, f.constant(3), to=f.tensor("int32"), options="ArgMax", outputType=2),
}  # fmt: skip
WITHIN_A_STEP = {
    "softmax": lambda f, x: f.op("SOFTMAX", x, to=f.activation(grid=(1 / 256, 0)), options="Softmax", beta=0.7),
    "logistic": lambda f, x: f.op("LOGISTIC", x, to=f.activation(grid=(1 / 256, 0))),
    "tanh": lambda f, x: f.op("TANH", x, to=f.activation(grid=(1 / 128, 128))),
    "hard-swish": lambda f, x: f.op("HARD_SWISH", x),
    "l2-normalization": lambda f, x: f.op("L2_NORMALIZATION", x, to=f.activation(grid=(1 / 128, 128))),
    "sum": lambda f, x: f.op("SUM", x, f.constant([3]), options="Reducer"),
    "resize-bilinear": lambda f, x: moved(
        f, "RESIZE_BILINEAR", x, [16, 18], options="ResizeBilinear", halfPixelCenters=True
    ),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("case", EXACT | WITHIN_A_STEP)
def test_operator_matches_the_reference_kernel_in_a_batch(case, dtype):
    file = File(dtype)
    (EXACT | WITHIN_A_STEP)[case](file, file.input(1, 8, 9, 6))
    assert not isinstance(check(file, steps=case in WITHIN_A_STEP).inputs[0].shape[0], int)


@pytest.mark.parametrize("name", ["ABS", "ELU", "EXP", "GELU", "LOG", "NEG", "RSQRT", "SQRT"])
def test_float_function(name):
    file = File("float32")
    x = file.op("SQUARED_DIFFERENCE", file.input(1, 20), file.constant(np.float32([-4])))
    file.op(name, file.op("DIV", x, file.constant(np.float32([9])), options="Div"))
    check(file)


@pytest.mark.parametrize("target", Target.available(), ids=str)
def test_rounding_is_exact_on_every_target(target):
    file = File("int8", seed=1)
    residual(file, file.input(1, 40, 40, 6))
    check(file, target=target)


def test_rounding_is_exact_in_the_numpy_references():
    file = File("int8")
    residual(file, file.input(1, 8, 9, 6))
    graph = load_graph(bytes(file))
    inputs = random_inputs(graph)
    assert_matches(run_reference(graph, inputs), run_litert(bytes(file), inputs))


def test_dense_layer_with_a_scale_for_each_channel():
    file = File("int8")
    dense(file, file.input(1, 50), 2000, 50, per_channel=True)
    check(file)


@pytest.mark.parametrize(
    "layer",
    [
        pytest.param(lambda f, x: conv(f, x, 8, 3, 3, 6, hybrid=True, per_channel=False, strideH=2), id="conv"),
        pytest.param(lambda f, x: conv(f, x, 8, 3, 3, 6, hybrid=True), id="conv-per-channel"),
        pytest.param(lambda f, x: depthwise(f, x, 3, 3, 6, hybrid=True, depthMultiplier=1), id="depthwise"),
        pytest.param(lambda f, x: dense(f, x, 8, 432, hybrid=True), id="dense"),
        pytest.param(lambda f, x: dense(f, x, 8, 432, hybrid=True, asymmetricQuantizeInputs=True), id="asymmetric"),
    ],
)
def test_hybrid_layer_quantizes_each_row_alone(layer):
    file = File("float32")
    layer(file, file.input(1, 8, 9, 6))
    check(file)


def test_floats_are_quantized_requantized_and_dequantized():
    file = File("float32")
    x = file.op("QUANTIZE", file.input(1, 500), to=file.tensor("int8", grid=(0.02, -3)))
    file.op("DEQUANTIZE", file.op("QUANTIZE", x, to=file.tensor("uint8", grid=(0.07, 120))))
    check(file)


def test_float16_weights_become_constants():
    file = File("float32")
    weight = file.op("DEQUANTIZE", file.constant(np.float16(np.arange(12).reshape(3, 4) / 7)))
    file.op("FULLY_CONNECTED", file.input(1, 4), weight, -1, options="FullyConnected")
    check(file)


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(lambda f: f.op("RELU", f.input(4, 3)), id="stored-batch-of-4"),
        pytest.param(lambda f: moved(f, "TRANSPOSE", f.input(1, 3), [1, 0]), id="transposed"),
        pytest.param(lambda f: f.op("CONCATENATION", *[f.input(1, 3)] * 2, options="Concatenation"), id="joined"),
        pytest.param(lambda f: f.op("ADD", f.input(1, 3), f.input(1, 1, 3), options="Add"), id="ranks-differ"),
        pytest.param(lambda f: f.op("SOFTMAX", f.input(1), options="Softmax", beta=1), id="along-the-batch"),
    ],
)
def test_model_that_uses_its_first_axis_keeps_its_stored_shapes(model):
    model(file := File("float32"))
    assert isinstance(check(file).inputs[0].shape[0], int)


def test_output_keeps_a_name_that_is_also_an_operator():
    file = File("float32")
    file.graph.tensors[file.op("SOFTMAX", file.input(1, 3), options="Softmax", beta=1)].name = "Softmax"
    assert [y.name for y in check(file).outputs] == ["Softmax"]


@pytest.mark.parametrize(
    "name",
    [
        "kws/kws_ref_model",
        "kws/kws_ref_model_float32",
        "mobilenet_uint8/mobilenet_v1_0.25_128_quant",
        "person_detect/person_detect",
        "resnet8/pretrainedResnet",
        "resnet8/pretrainedResnet_quant",
    ],
)
def test_real_model_matches_in_a_batch_with_its_rounding_fused(shared_data, name):
    path = shared_data / "models" / "tflite" / f"{name}.tflite"
    graph = load_graph(path)
    inputs, model = random_inputs(graph, rows=3), prepare(graph, delegate=False)
    if "mobilenet" in name:
        inputs["input"][0] = Image.open(path.with_name("resized_cat.bmp")).resize((128, 128))
    found = Engine(model).run(inputs)
    assert_matches(found, run_litert(repaired(path.read_bytes()), inputs), steps=1)
    assert mixes_rows(graph) is None
    assert all(
        step.op != "Transpose" and (step.op != "Elementwise" or "Floor" not in step.detail) for step in model.steps
    )


def test_missing_operators_are_all_named():
    file = File("float32")
    file.op("CUSTOM", file.op("SVDF", file.input(1, 3)))
    file.model.operatorCodes[1].customCode = "Detect"
    with pytest.raises(ModelError, match=r"no TFLite operator 'Detect' \(custom\), SVDF"):
        load_graph(bytes(file))


def test_missing_type_is_named():
    file = File("int16")
    file.op("RELU", file.input(1, 3))
    with pytest.raises(ModelError, match="'t0' is INT16"):
        load_graph(bytes(file))


def test_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite", None)
    monkeypatch.delitem(sys.modules, "batchinfer.runtime.importers.tflite.model", raising=False)
    with pytest.raises(ModelError, match=r"pip install 'batchinfer\[tflite\]'"):
        load_graph(bytes(File("float32")))


def small_network():
    file = File("int8")
    dense(file, pool(file, "AVERAGE_POOL_2D", residual(file, file.input(1, 4, 4, 6)), 4, padding=VALID), 3, 6)
    return bytes(file)


def test_truncated_file_is_refused():
    data = small_network()
    for length in range(0, len(data) - 40, 23):
        with pytest.raises(ModelError):
            load_graph(data[:length])


def test_mutated_file_is_refused_or_runs():
    data, rng, loaded = np.frombuffer(small_network(), np.uint8), np.random.default_rng(0), []
    for _ in range(400):
        mutant = data.copy()
        mutant[rng.integers(8, len(data), 3)] = rng.choice([0, 1, 2, 3, 127, 128, 255], 3)
        with suppress(ModelError):
            loaded.append(load_graph(mutant.tobytes()))
    assert 10 < len(loaded) < 390
    for graph in loaded[:10]:
        with suppress(ModelError, RunError):
            Engine(prepare(graph)).run(random_inputs(graph, rows=2))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "scales", [(0.0312, 0.0471, 0.0518), (0.25, 0.5, 1.0), (0.9, 0.0013, 0.07), (0.02, 0.03, 1e-4), (0.01, 0.02, 30)]
)
def test_every_pair_of_bytes_is_added_as_the_reference_kernel_does(name, dtype, scales):
    file = File(dtype)
    a, b = (file.input(1, 65536, grid=(scale, zero)) for scale, zero in zip(scales, (3, 140), strict=False))
    file.op(name, a, b, to=file.activation(grid=(scales[2], 100)), options=name.title())
    engine, pairs = Engine.load(bytes(file)), np.indices((256, 256)).astype(dtype).reshape(2, 1, -1)
    inputs = {x.name: values for x, values in zip(engine.inputs, pairs, strict=True)}
    np.testing.assert_equal(engine.run(inputs), run_litert(bytes(file), inputs))
