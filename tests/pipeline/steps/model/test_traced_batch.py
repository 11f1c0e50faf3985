"""Graphs that declare any number of rows, and hold one number in their constants."""

import numpy as np
import pytest
from scipy.special import softmax

X = np.random.default_rng(0).standard_normal((11, 6), np.float32)
ROWS, BY_ROW = {"x": X.tolist()}, softmax(X, axis=1)


def save(bench, body, **constants):
    text = f"g (float[n, 6] x) => (float[n, m] y) {{ {body} }}"
    bench.save(text, **{name: np.asarray(value) for name, value in constants.items()})


@pytest.mark.parametrize("rows", [1, 2, 8, 32])
@pytest.mark.parametrize(
    ("body", "constants"),
    [
        pytest.param("r = Reshape(x, to) y = Softmax(r)", lambda n: {"to": [n, -1]}, id="reshaped"),
        pytest.param(
            "r = Reshape(x, to) s = Softmax(r) y = Reshape(s, back)",
            lambda n: {"to": [n, -1], "back": [-1, 6]},
            id="hidden-from-the-output",
        ),
        pytest.param(
            "r = Reshape(x, heads) s = Reshape(r, to) y = Softmax(s)",
            lambda n: {"heads": [3 * n, 2], "to": [-1, 6]},
            id="merged-with-heads",
        ),
        pytest.param("h = Add(x, c) y = Softmax(h)", lambda n: {"c": np.ones((n, 6), "f")}, id="broadcast"),
        pytest.param(
            "h = Concat<axis = 1>(x, c) s = Softmax(h) y = Gather<axis = 1>(s, own)",
            lambda n: {"c": np.full((n, 1), -1e4, "f"), "own": range(6)},
            id="class-token",
        ),
    ],
)
def test_each_row_gets_its_own_value(bench, body, constants, rows):
    save(bench, body, **constants(rows))
    np.testing.assert_allclose(bench.values(ROWS), BY_ROW, atol=1e-6)


@pytest.mark.parametrize("split", ["Split<num_outputs = 3>(x)", "Split(x, ones)"])
def test_a_loop_over_rows_that_was_unrolled(bench, split):
    body = f"a, b, c = {split} p = Softmax(a) q = Softmax(b) r = Softmax(c) y = Concat<axis = 0>(p, q, r)"
    save(bench, body, ones=[1] * 3)
    np.testing.assert_allclose(bench.values(ROWS), BY_ROW, atol=1e-6)
    assert "3 rows a call" in bench.explain(ROWS)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Reshape(x, wide) s = Softmax(t) y = Reshape(s, back)", BY_ROW),
        ("m = ReduceMax(x, first) y = Sub(x, m)", 0 * X),
    ],
    ids=["right-for-any-size", "mixes-rows-at-any-size"],
)
def test_other_graphs_keep_their_batch_open(bench, body, expected):
    save(bench, body, wide=[1, -1, 6], back=[-1, 6], first=[0])
    np.testing.assert_allclose(bench.values(ROWS), expected, atol=1e-6)
    assert "fixed batch size" not in bench.explain(ROWS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rows", [1, 4])
def test_a_recurrent_state_that_torch_traced(bench, rows):
    torch = pytest.importorskip("torch")

    class Recurrent(torch.nn.Module):
        def __init__(self, rows):
            super().__init__()
            self.layer, self.start = torch.nn.GRU(2, 5, batch_first=True), torch.ones(1, rows, 5)

        def forward(self, x):
            return self.layer(x.view(-1, 3, 2), self.start)[0][:, -1]

    torch.manual_seed(0)
    network, names = Recurrent(rows), {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(network, (torch.zeros(rows, 6),), bench.folder / "model.onnx", dynamo=False, **names)
    network.start = torch.ones(1, len(X), 5)
    np.testing.assert_allclose(bench.values(ROWS), network(torch.tensor(X)).detach(), atol=1e-5)
