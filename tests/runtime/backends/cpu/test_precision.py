import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.runtime import PRECISIONS, Engine, ModelError, Target, load_graph, prepare
from batchinfer.runtime.backends.cpu.kernels.images.winograd import WinogradConv

from ...harness import floats, guarded_engine, model_from, run_reference, targets

ERRORS = {"float32": 1e-5, "int16": 2e-4, "int8": 3e-2}
narrow = pytest.mark.parametrize("precision", ["int16", "int8"])


def dense(weight):
    text = f"g (float[n, {len(weight)}] x) => (float[] y) {{ p = MatMul(x, w)  y = Add(p, bias) }}"
    return model_from(text, w=weight, bias=floats(weight.shape[1], scale=1e-30))


def row_errors(actual, expected):
    actual, expected = (np.float64(each["y"]).reshape(len(each["y"]), -1) for each in (actual, expected))
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def check(model, target, precision, x):
    engine = guarded_engine(model, target, precisions=[precision])
    used = precision if target.is_tuned else None
    worst = row_errors(together := engine.run({"x": x}), run_reference(model, {"x": x})).max()
    assert worst < ERRORS[used or "float32"] and (used is None or worst > ERRORS[used] / 100)
    np.testing.assert_array_equal(engine.run({"x": x[-1:]})["y"], together["y"][-1:])


@targets
@narrow
@pytest.mark.parametrize(("depth", "width"), [(48, 48), (127, 64), (129, 65), (257, 49), (600, 130)])
def test_dense_rows_of_any_size_have_their_own_scales(target, precision, depth, width):
    sizes = np.float32(10.0 ** np.linspace(-20, 25, 53))[:, None]
    check(dense(floats(depth, width)), target, precision, floats(53, depth) * sizes)


@targets
@narrow
def test_strided_convolution(target, precision):
    text = "g (float[n, 50, h, w] x) => (float[] y) { y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) }"
    check(model_from(text, w=floats(70, 50, 3, 3)), target, precision, floats(3, 50, 9, 11))


@targets
def test_a_3x3_convolution_is_transformed_in_int16(target):
    text = "g (float[n, 50, h, w] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    model, x = model_from(text, w=floats(70, 50, 3, 3)), floats(3, 50, 9, 11)
    engine = guarded_engine(model, target, WinogradConv, precisions=["int8"])
    worst = row_errors(engine.run({"x": x}), run_reference(model, {"x": x})).max()
    assert ERRORS["float32"] < worst < 10 * ERRORS["int16"] if target.is_tuned else worst < ERRORS["float32"]


@targets
@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_after_int8_is_close_everywhere(target, form):
    text = f"""g (float[n, 64] x, float[n, 64] z) => (float[] y)
        {{ p = MatMul(x, w)  s = Add(p, z)  y = Gelu<approximate = "{form}">(s) }}"""
    z = np.float32(np.r_[np.linspace(-9, 9, 636), -1e30, 1e30, np.inf, np.nan]).reshape(10, 64)
    model, inputs = model_from(text, w=floats(64, 64)), {"x": np.zeros_like(z), "z": z}
    y = guarded_engine(model, target, precisions=["int8"]).run(inputs)["y"]
    np.testing.assert_allclose(y, run_reference(model, inputs)["y"], rtol=1e-6, atol=2e-3)


@targets
@narrow
@given(st.integers(1, 256), st.sampled_from([1, -1]))
def test_sums_never_overflow_even_when_a_row_and_a_column_are_parallel(target, precision, ones, sign):
    column = np.float32(np.arange(256) < ones)
    y = Engine.load(dense(np.tile(column[:, None], 48)), precision=precision, target=target).run(
        {"x": sign * column[None]}
    )["y"]
    np.testing.assert_allclose(y, sign * ones, rtol=1e-3)


@narrow
def test_nan_infinity_and_zero_rows_behave_as_in_float32(precision):
    weight = floats(200, 48)
    model, x = dense(weight + np.sign(weight) / 8), floats(5, 200)
    x[0], x[1, 7], x[2, 150], x[3, 0] = 0, np.nan, np.inf, -np.inf
    y, expected = Engine.load(model, precision=precision).run({"x": x})["y"], run_reference(model, {"x": x})["y"]
    np.testing.assert_array_equal(y[:4], expected[:4])
    assert np.isfinite(y[4]).all()


@pytest.mark.skipif(not Target.host().is_tuned, reason="this CPU gains nothing from int16")
def test_each_step_can_have_its_own_precision():
    text = "g (float[n, 64] x) => (float[] y, float[] z) { [a] y = MatMul(x, w)  [b] z = MatMul(x, w) }"
    model, inputs = prepare(load_graph(model_from(text, w=floats(64, 64))), precisions=PRECISIONS), {"x": floats(9, 64)}
    wide, mixed = Engine(model).run(inputs), Engine(model.at({"a": "int16"})).run(inputs)
    assert [step.precision for step in model.at({"a": "int16"}).steps] == ["int16", "float32"]
    assert np.array_equal(wide["z"], mixed["z"]) and 0 < row_errors(mixed, wide).max() < ERRORS["int16"]


def test_an_unknown_precision_is_refused():
    with pytest.raises(ModelError, match="float32, int16, int8, not 'bfloat16'"):
        Engine.load(dense(floats(4, 4)), precision="bfloat16")
