"""The arithmetic that uses a CPU's adders for products must be as safe to use as the plain one."""

import numpy as np
import pytest

from batchinfer.runtime import Target
from batchinfer.runtime.kernels import weights
from batchinfer.runtime.kernels.paired import has_spare_adders

from .helpers import floats, guarded_engine, model_from

pytestmark = pytest.mark.skipif(Target.host().name != "avx512", reason="it is only used with AVX-512")


@pytest.fixture(autouse=True)
def on_any_maker(monkeypatch):
    monkeypatch.setattr(f"{has_spare_adders.__module__}.has_spare_adders", lambda target: True)


def product(x, weight):
    model = model_from(f"g (float[n, {len(weight)}] x) => (float[] y) {{ y = MatMul(x, w) }}", w=weight)
    return guarded_engine(model, None).run({"x": x})["y"]


def assert_accurate(x, weight):
    """Relative to the sizes of each result's own terms."""
    exact, sizes = np.float64(x) @ weight, np.sqrt(np.float64(x) ** 2 @ np.float64(weight) ** 2)
    assert (np.abs(product(x, weight) - exact) <= 2e-5 * sizes + 5e-6 * np.abs(exact)).all()


def test_it_is_used_for_large_dense_weights_only(monkeypatch):
    used = []
    monkeypatch.setattr(weights.Paired, "add", lambda self, *_: used.append(self.depth))
    for weight in (floats(96, 64), floats(95, 64), floats(97, 63), np.eye(128, dtype=np.float32)):
        product(floats(1, len(weight)), weight)
    assert used == [96]


@pytest.mark.parametrize(("depth", "width"), [(96, 64), (97, 65), (143, 80), (145, 97), (3000, 70)])
@pytest.mark.parametrize("rows", [1, 11, 12, 13, 49])
def test_around_the_tile_edges(rows, depth, width):
    assert_accurate(floats(rows, depth), floats(depth, width))


def powers_of_ten(count, most):
    return np.float32(10.0 ** np.random.default_rng(count).uniform(-most, most, count))


@pytest.mark.parametrize(
    ("x", "weight"),
    [
        pytest.param(floats(30, 200) * powers_of_ten(30, 25)[:, None], floats(200, 70), id="rows-of-any-size"),
        pytest.param(floats(30, 200), floats(200, 70) * powers_of_ten(70, 9), id="columns-of-any-size"),
        pytest.param(
            floats(30, 200) * powers_of_ten(200, 5),
            floats(200, 70) / powers_of_ten(200, 5)[:, None],
            id="features-in-any-unit",
        ),
        pytest.param(np.abs(floats(30, 3000)) + 5, np.abs(floats(3000, 70)), id="all-positive"),
        pytest.param(floats(30, 200) * np.float32(np.arange(200) % 16 == 0), floats(200, 70), id="sparse-rows"),
    ],
)
def test_badly_scaled_operands(x, weight):
    assert_accurate(x, weight)


def test_zeros_nan_and_infinity_come_out_as_in_a_plain_product():
    x, weight = floats(5, 200), floats(200, 70)
    x[0], x[1, 5], x[2, 9], x[3, 199], weight[:, 3], weight[7] = 0, np.nan, np.inf, -np.inf, 0, 0
    y = product(x, weight)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y[:4], x[:4] @ weight)
    assert y[4, 3] == 0 and np.isfinite(y[4]).all()
