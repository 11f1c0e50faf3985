import numpy as np
import pytest

from batchinfer.runtime import Engine

from ..harness import model_from

LOGITS = np.float32([[[0, -90], [-100, -95]]] * 3)
BY_PAIR = np.float32([[[0, -90], [-5, 0]]] * 3) - np.float32([[0], [np.log1p(np.exp(-5))]])


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        pytest.param("p = Softmax(x)", 20, BY_PAIR, id="last-axis"),
        pytest.param("p = Softmax(x)", 11, LOGITS, id="all-axes-from-the-second"),
        pytest.param("s = Softmax(x)  p = Transpose(s)", 20, BY_PAIR.T, id="transposed"),
        pytest.param("s = Softmax(x)  p = Unsqueeze<axes = [0]>(s)", 11, LOGITS[None], id="old-attributes"),
    ],
)
def test_the_log_of_a_tiny_probability_is_finite(body, opset, expected):
    model = model_from(f"g (float[n, 2, 2] x) => (y, p) {{ {body}  y = Log(p) }}", opset)
    results = Engine.load(model).run({"x": LOGITS})
    np.testing.assert_allclose(results["y"], expected, atol=1e-5, strict=True)
    np.testing.assert_allclose(results["p"], np.exp(expected), atol=1e-6, strict=True)
