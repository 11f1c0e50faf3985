"""The arithmetic that uses a CPU's adders for products must be as safe to use as the plain one."""

import numpy as np
import pytest

from batchinfer.runtime import Target
from batchinfer.runtime.backends.cpu.kernels.products.paired import Paired, has_spare_adders

from ...harness import floats, guarded_engine, model_from

pytestmark = pytest.mark.skipif(Target.host().name != "avx512", reason="it is only used with AVX-512")


@pytest.fixture(autouse=True)
def paired(monkeypatch):
    """The depths of the products that are paired, on a CPU of any maker."""
    depths, prepare_row = [], Paired.prepare_row
    monkeypatch.setattr(f"{has_spare_adders.__module__}.has_spare_adders", lambda target: True)
    monkeypatch.setattr(
        Paired, "prepare_row", lambda self, *given: depths.append(self.depth) or prepare_row(self, *given)
    )
    return depths


def product(x, weight, gain=1, shift=0, between="h = Identity(z)", **more):
    """What the last product reads, and its result."""
    text = f"""g (float[n, {x.shape[1]}] x) => (float[] h, float[] y) {{
        z = LayerNormalization(x, gain, shift)  {between}  y = MatMul(h, w)
    }}"""
    gain, shift = (np.broadcast_to(np.float32(each), x.shape[1]) for each in (gain, shift))
    return guarded_engine(model_from(text, w=weight, gain=gain, shift=shift, **more), None).run({"x": x}).values()


def assert_accurate(x, weight, *given, **more):
    """Relative to the sizes of each result's own terms."""
    h, y = map(np.float64, product(x, weight, *given, **more))
    exact, sizes = h @ weight, np.sqrt(h**2 @ np.float64(weight) ** 2)
    assert (np.abs(y - exact) <= 2e-5 * sizes + 5e-6 * np.abs(exact)).all()


def test_it_is_used_for_large_dense_weights_only(paired):
    for weight in (floats(96, 64), floats(95, 64), floats(97, 63), np.eye(128, dtype=np.float32)):
        product(floats(1, len(weight)), weight)
    assert paired == [96]


@pytest.mark.parametrize(
    ("between", "depths"),
    [
        pytest.param("h = Relu(x)", [], id="the-input"),
        pytest.param("h = Add(z, x)", [], id="a-residual"),
        pytest.param("h = Exp(z)", [], id="a-function-that-grows"),
        pytest.param("t = Transpose(z)  h = Reshape(t, like)", [], id="features-out-of-place"),
        pytest.param("p = MatMul(z, w)  b = Add(p, gain)  h = Gelu(b)", [128, 128], id="a-feed-forward-block"),
    ],
)
def test_it_is_used_only_where_the_graph_bounds_the_features(paired, between, depths):
    assert_accurate(floats(3, 128), floats(128, 128), between=between, like=[-1, 128])
    assert paired == depths


def test_all_four_products_of_a_transformer_layer_are_bounded(paired):
    text = """g (float[n, t, 96] x) => (float[] y) {
        z = LayerNormalization(x, gain)  q = MatMul(z, wq)  k = MatMul(z, wk)  v = MatMul(z, wv)
        c = Attention<q_num_heads = 3, kv_num_heads = 3>(q, k, v)  o = MatMul(c, wq)  r = Add(o, z)
        m = LayerNormalization(r, gain)  u = MatMul(m, up)  a = Gelu(u)  y = MatMul(a, down)
    }"""
    weights = {name: floats(96, 96, seed=seed) for seed, name in enumerate(["wq", "wk", "wv"])}
    gain = np.linspace(0.5, 2, 96, dtype=np.float32)
    guarded_engine(model_from(text, 23, gain=gain, up=floats(96, 200), down=floats(200, 96), **weights), None)
    assert paired == [96, 96, 96, 200]


@pytest.mark.parametrize(("depth", "width"), [(96, 64), (97, 65), (143, 80), (145, 97), (3000, 70)])
@pytest.mark.parametrize("rows", [1, 11, 12, 13, 49])
def test_around_the_tile_edges(paired, rows, depth, width):
    assert_accurate(floats(rows, depth), floats(depth, width))
    assert paired == [depth]


def powers_of_ten(count, most):
    return np.float32(10.0 ** np.random.default_rng(count).uniform(-most, most, count))


@pytest.mark.parametrize(
    ("rows", "weight", "gain", "shift"),
    [
        pytest.param(powers_of_ten(30, 15)[:, None], floats(200, 70), 1, 0, id="rows-of-any-size"),
        pytest.param(1, floats(200, 70) * powers_of_ten(70, 9), 1, 0, id="columns-of-any-size"),
        pytest.param(1, floats(200, 70) / powers_of_ten(200, 5)[:, None], powers_of_ten(200, 5), 0, id="any-units"),
        pytest.param(1, np.abs(floats(200, 70)), 1, 5, id="all-positive"),
    ],
)
def test_scales_that_it_takes_in_its_stride(paired, rows, weight, gain, shift):
    assert_accurate(floats(30, 200) * rows, weight, gain, shift)
    assert paired == [200]


@pytest.mark.parametrize("size", [10, 50, 300, 1e4, 1e9])
@pytest.mark.parametrize("source", ["gain", "shift", "hidden unit", "hidden bias"])
def test_a_large_feature_does_not_reach_the_units_that_ignore_it(source, size):
    weight, large = floats(128, 64), np.float32(np.where(np.arange(128) == 7, size, 1))
    weight[7, ::2] = 0
    hidden = {"between": "p = MatMul(z, up)  b = Add(p, bias)  h = Relu(b)"}
    up, bias = floats(128, 128, scale=0.1), np.ones(128, np.float32)
    given = {
        "gain": {"gain": large},
        "shift": {"shift": large - 1},
        "hidden unit": hidden | {"up": up * large, "bias": bias},
        "hidden bias": hidden | {"up": up, "bias": large},
    }
    assert_accurate(floats(40, 128), weight, **given[source])


def test_zeros_and_nan_come_out_as_in_a_plain_product(paired):
    x, weight = floats(4, 200), floats(200, 70)
    x[0], x[1, 5], x[2, 9], weight[:, 3], weight[7] = 0, np.nan, np.inf, 0, 0
    h, y = product(x, weight)
    np.testing.assert_array_equal(y[:3], h[:3] @ weight)
    assert paired == [200] and y[3, 3] == 0 and np.isfinite(y[3]).all()


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 2)])
def test_pixels_are_checked_one_by_one(paired, kernel, stride):
    """Each column ignores one feature, which is huge in some pixels. Others are sparse, or all zeros."""
    weight, x = floats(70, 200, kernel, kernel), np.maximum(floats(29, 200, 3, 3, seed=1), 0)
    weight[np.arange(70), np.arange(70)] = 0
    x[1::4, 5], x[2::4, 3:], x[3] = 1e9, 0, 0
    model = model_from(
        f"g (float[n, 200, 3, 3] x) => (float[] y) {{ y = Conv<strides = [{stride}, {stride}]>(x, w) }}", w=weight
    )
    engine = guarded_engine(model, None)
    y, windows = engine.run({"x": x})["y"], np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), (2, 3))
    windows, weight = np.float64(windows[:, :, ::stride, ::stride]), np.float64(weight)
    exact, squares = (np.einsum("nchwij,ocij->nohw", windows**power, weight**power) for power in (1, 2))
    assert paired == [200 * kernel**2]
    assert (np.abs(y - exact) <= 1e-4 * np.sqrt(squares)).all()
    for row in range(4):
        np.testing.assert_array_equal(engine.run({"x": x[row : row + 1]})["y"][0], y[row])


def test_an_infinite_pixel_gives_what_the_plain_product_does(paired):
    weight, x = floats(64, 96, 1, 1), floats(3, 96, 1, 1, seed=1)
    x[0, 7], x[1, 9] = np.inf, np.nan
    model = model_from("g (float[n, 96, 1, 1] x) => (float[] y) { y = Conv(x, w) }", w=weight)
    y = guarded_engine(model, None).run({"x": x})["y"][..., 0, 0]
    np.testing.assert_allclose(y, x[..., 0, 0] @ weight[..., 0, 0].T, atol=1e-4)
    assert paired == [96]
