import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batchinfer.runtime import Engine, GraphBuilder, ModelError, RunError
from batchinfer.runtime.backends.cpu.kernels.images.channelwise import DepthwiseConv, SlidingPool
from batchinfer.runtime.backends.cpu.kernels.images.conv import DirectConv
from batchinfer.runtime.backends.cpu.kernels.images.pixels import PixelMean, PixelResize, UnfoldBlocks
from batchinfer.runtime.backends.cpu.kernels.images.winograd import WinogradConv
from batchinfer.runtime.backends.cpu.kernels.vectors.layout import SwapAxes

from ...harness import assert_close, floats, guarded_engine, model_from, ops_of, run_onnxruntime, run_reference, targets


def one_node(op, channels, axes, *operands, **attributes):
    build = GraphBuilder()
    x = build.input("x", np.float32, ["n", channels, *"hw"[:axes]])
    return build.output("y", build.op("Tanh", build.op(op, x, *operands, **attributes)))


def check(graph, target, kernel, *shapes):
    engine = guarded_engine(graph, target, kernel)
    for shape in shapes:
        assert_close(engine.run({"x": floats(*shape)}), run_reference(graph, {"x": floats(*shape)}))


@st.composite
def windows(draw):
    axes = draw(st.integers(1, 2))
    kernel, strides, dilations = (
        draw(st.lists(st.integers(1, most), min_size=axes, max_size=axes)) for most in (4, 3, 2)
    )
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    attributes["auto_pad"] = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    return attributes, draw(st.lists(st.integers(7, 19), min_size=axes, max_size=axes))


@targets
@settings(max_examples=25)
@given(windows(), st.sampled_from([1, 1, 2, 3]), st.sampled_from([1, 3, 8]), st.sampled_from([2, 16, 17, 70]))
def test_direct_convolution(target, window, groups, depth, width):
    attributes, sizes = window
    assume(max(attributes["kernel_shape"]) > 1)
    weight = floats(groups * width, depth, *attributes["kernel_shape"], scale=0.1)
    graph = one_node("Conv", groups * depth, len(sizes), weight, floats(groups * width), group=groups, **attributes)
    check(graph, target, DirectConv, (2, groups * depth, *sizes))


@targets
@settings(max_examples=20)
@given(windows(), st.sampled_from([2, 15, 16, 37]))
def test_depthwise_convolution(target, window, channels):
    attributes, sizes = window
    weight = floats(channels, 1, *attributes["kernel_shape"], scale=0.3)
    graph = one_node("Conv", channels, len(sizes), weight, floats(channels), group=channels, **attributes)
    check(graph, target, DepthwiseConv, (2, channels, *sizes))


@targets
@settings(max_examples=25)
@given(windows(), st.sampled_from([1, 16, 21]), st.sampled_from([None, 0, 1]), st.integers(0, 1))
def test_pooling(target, window, channels, count_include_pad, ceil_mode):
    attributes, sizes = window
    op, extra = (
        ("MaxPool", {}) if count_include_pad is None else ("AveragePool", {"count_include_pad": count_include_pad})
    )
    graph = one_node(op, channels, len(sizes), ceil_mode=ceil_mode, **attributes, **extra)
    check(graph, target, SlidingPool, (2, channels, *sizes))


@targets
@pytest.mark.parametrize(("depth", "width", "pads"), [(16, 16, [1] * 4), (19, 83, [0, 2, 1, 0]), (32, 64, [0] * 4)])
def test_winograd_convolution(target, depth, width, pads):
    graph = one_node("Conv", depth, 2, floats(width, depth, 3, 3, scale=0.03), floats(width), pads=pads)
    check(graph, target, WinogradConv, (1, depth, 3, 3), (3, depth, 7, 8), (2, depth, 21, 18))


@targets
@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (1, 16, 4, 4), (2, 33, 17, 2)])
def test_transposes_between_layouts(target, shape):
    for perm in ([0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2], [2, 3, 0, 1]):
        check(one_node("Transpose", shape[1], 2, perm=perm), target, SwapAxes, shape)


def network(body, **weights):
    """`a` is the result of a first convolution, and `z` goes to a last one."""
    text = f"""g (float[n, 3, h, w] x) => (float[] y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, first)  a = Relu(c)  {body}  y = Conv(z, final)
    }}"""
    numbers = {
        name: np.abs(floats(20, seed=seed)) + 0.5 for seed, name in enumerate(["scale", "bias", "mean", "variance"])
    }
    weights |= {
        "first": floats(20, 3, 3, 3, scale=0.2),
        "final": floats(5, 20, 2, 2),
        "point": floats(20, 20, 1, 1, scale=0.2),
    }
    weights |= {"square": floats(20, 20, 3, 3, scale=0.1), "gain": floats(20, 1, 1), "epsilon": np.float32(1e-6)}
    return model_from(text, one=[1], **weights, **numbers)


NETWORKS = {
    "residual": (
        """b = Conv<pads = [1, 1, 1, 1]>(a, square, bias)  n = BatchNormalization(b, scale, bias, mean, variance)
        s = Add(n, a)  z = Relu(s)""",
        ["WindowConv"],
    ),
    "lone-batch-normalization": ("n = BatchNormalization(a, scale, bias, mean, variance) z = Relu(n)", []),
    "squeeze-and-excite": (
        "p = GlobalAveragePool(a)  e = Conv(p, point, bias)  g = HardSigmoid(e)  z = Mul(a, g)",
        ["ReduceMean", "Dense", "Elementwise"],
    ),
    "padded-by-a-node": ("p = Pad(a, pads)  z = Conv<strides = [2, 2]>(p, square)", ["WindowConv"]),
    "reflected": ('z = Pad<mode = "reflect">(a, pads)', ["Pad"]),
    "split-and-joined": (
        "l, r = Split<axis = 1, num_outputs = 2>(a)  m = MaxPool<kernel_shape = [1, 1]>(l)  z = Concat<axis = 1>(r, m)",
        ["Split", "WindowPool", "Concat"],
    ),
    "sliced": ("z = Slice(a, one, far, last, two)", ["Slice"]),
    "upsampled": ('z = Resize<mode = "nearest">(a, "", scales)', ["Resize"]),
    "channels-first-normalization": (
        """m = ReduceMean(a, one)  d = Sub(a, m)  q = Mul(d, d)  v = ReduceMean(q, one)  e = Add(v, epsilon)
        s = Sqrt(e)
        u = Div(d, s)  z = Mul(gain, u)""",
        ["LayerNormalization"],
    ),
    "instance-normalization": (
        "z = InstanceNormalization(a, scale, bias)",
        ["ReduceMean", "Elementwise", "Elementwise", "ReduceMean", "Elementwise", "Elementwise"],
    ),
}


@pytest.mark.parametrize(("body", "between"), NETWORKS.values(), ids=NETWORKS)
def test_one_layout_from_the_first_node_to_the_last_at_any_size(body, between):
    model = network(
        body, pads=[0, 0, 1, 2, 0, 0, 0, 1], scales=np.float32([1, 1, 2, 1.5]), far=[99], last=[-1], two=[2]
    )
    assert ops_of(model, delegate=False) == ["Transpose", "WindowConv", *between, "WindowConv", "Transpose"]
    engine = guarded_engine(model, None, threads=2)
    for x in (floats(1, 3, 9, 12), floats(3, 3, 22, 7)):
        assert_close(together := engine.run({"x": x}), run_onnxruntime(model, {"x": x}), 2e-5)
    np.testing.assert_array_equal(engine.run({"x": x[2:]})["y"], together["y"][2:])


@targets
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resizing_to_a_computed_size(target, mode, coordinates):
    body = f"""lead = Shape<end = 2>(a)  sizes = Concat<axis = 0>(lead, size)
        z = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}">(a, "", "", sizes)"""
    model, inputs = network(body, size=[13, 5]), {"x": floats(2, 3, 6, 9)}
    assert_close(guarded_engine(model, target, PixelResize).run(inputs), run_onnxruntime(model, inputs))


@targets
@pytest.mark.parametrize("shape", [(2, 1, 16), (1, 33, 5), (3, 70, 37)])
def test_the_mean_over_pixels(target, shape):
    check(one_node("ReduceMean", shape[1], 1, [1], keepdims=0), target, PixelMean, shape)


def test_uint8_pixels_are_scaled_in_one_sweep_and_never_transposed():
    text = """g (uint8[n, h, w, 3] x) => (float[] y) {
        f = Cast<to = 1>(x)  t = Transpose<perm = [0, 3, 1, 2]>(f)  s = Div(t, full)  d = Sub(s, mean)
        c = Conv(d, weight)  p = GlobalAveragePool(c)  y = Flatten(p)
    }"""
    model = model_from(text, full=np.float32(255), mean=floats(3, 1, 1), weight=floats(8, 3, 3, 3))
    inputs = {"x": np.random.default_rng(0).integers(0, 256, (2, 9, 9, 3), np.uint8)}
    assert ops_of(model)[:3] == ["Elementwise", "WindowConv", "ReduceMean"] and "Transpose" not in ops_of(model)
    assert_close(Engine.load(model).run(inputs), run_onnxruntime(model, inputs))


def test_an_image_that_does_not_fit_never_reaches_machine_code():
    with pytest.raises(RunError, match="smaller than the window"):
        Engine.load(one_node("Conv", 4, 2, floats(4, 4, 5, 5))).run({"x": floats(1, 4, 9, 2)})
    with pytest.raises(RunError, match="3 channels do not fit"):
        Engine.load(one_node("Conv", "c", 2, floats(4, 4, 5, 5))).run({"x": floats(1, 3, 9, 9)})
    with pytest.raises(ModelError, match="strides"):
        one_node("Conv", 4, 2, floats(4, 4, 5, 5), strides=[0, 1])


def test_large_feature_maps_are_computed_one_image_at_a_time():
    model, x = network(NETWORKS["residual"][0]), floats(12, 3, 30, 30)
    one, many = Engine.load(model, delegate=False), guarded_engine(model, None)
    together = many.run({"x": x})
    assert_close(together, run_onnxruntime(model, {"x": x}), 2e-5)
    np.testing.assert_array_equal(one.run({"x": x[5:6]})["y"], together["y"][5:6])
    assert many.arena_bytes < 4 * one.arena_bytes


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_as_older_opsets_spell_it(op, opset, mode):
    text = f'g (float[n, 3, h, w] x) => (float[] y) {{ y = {op}<mode = "{mode}">(x, scales) }}'
    model, inputs = model_from(text, opset, scales=np.float32([1, 1, 2, 3])), {"x": floats(2, 3, 4, 5)}
    assert_close(Engine.load(model, delegate=False).run(inputs), run_onnxruntime(model, inputs))


@targets
@settings(max_examples=15)
@given(st.data(), st.sampled_from([1, 5, 16, 37]), st.booleans())
def test_transposed_convolution_is_onnx_runtimes(target, data, width, has_bias):
    strides, taps = (data.draw(st.lists(st.integers(1, most), min_size=2, max_size=2)) for most in (3, 2))
    kernel = np.multiply(strides, taps).tolist()
    pads = [data.draw(st.integers(0, size - 1)) for size in kernel * 2]
    text = f"""g (float[N, 6, H, W] x) => (float[N, ?, ?, ?] y)
        {{ y = ConvTranspose<strides = {strides}, pads = {pads}>(x, w{", b" * has_bias}) }}"""
    model, x = model_from(text, w=floats(6, width, *kernel), b=floats(width)), {"x": floats(2, 6, 5, 9)}
    assert_close(guarded_engine(model, target, UnfoldBlocks).run(x), expected := run_onnxruntime(model, x))
    assert_close(run_reference(model, x), expected)


def test_a_transposed_convolution_of_overlapping_part_blocks_is_the_delegates():
    text = "g (float[N, 2, H, W] x) => (float[N, ?, ?, ?] y) { y = ConvTranspose<strides = [2, 2]>(x, w) }"
    assert ops_of(model_from(text, w=floats(2, 3, 3, 3))) == ["Delegate"]


@targets
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_a_few_channels_go_last(target, channels):
    graph = one_node("Transpose", channels, 2, perm=[0, 2, 3, 1])
    check(graph, target, SwapAxes, (2, channels, 1, 3), (1, channels, 4, 8), (3, channels, 7, 9))


@targets
@pytest.mark.parametrize(("stride", "gap"), [(1, 1), (2, 1), (1, 2), (3, 2)])
def test_windows_away_from_the_edges(target, stride, gap):
    window = {"kernel_shape": [3, 3], "strides": [stride] * 2, "dilations": [gap] * 2, "pads": [1, 2, 2, 1]}
    check(one_node("Conv", 19, 2, floats(19, 1, 3, 3), group=19, **window), target, DepthwiseConv, (2, 19, 11, 71))
    check(one_node("MaxPool", 19, 2, **window), target, SlidingPool, (2, 19, 11, 71))
