"""Models and rows for the benchmarks. To save a model: python models.py forest|xgboost FILE [TRAINING_ROWS]."""

import itertools
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import pyarrow as pa

FEATURES = [f"f{i:02}" for i in range(32)]


def feature_tables(rows: int, step: int = 131072) -> Iterator[pa.Table]:
    """An `id` and 32 standard normal features."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, step):
        ids = np.arange(start, min(rows, start + step))
        yield pa.table([ids, *rng.standard_normal((len(FEATURES), len(ids)), np.float32)], ["id", *FEATURES])


def dense(widths: Sequence[int]) -> onnx.ModelProto:
    """From the features `x` to one number `y`, through layers of these widths with random weights."""
    rng = np.random.default_rng(0)
    shapes = list(itertools.pairwise([len(FEATURES), *widths, 1]))
    layers = "".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Relu(p{i}) " for i in range(len(widths)))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> dense (float[N, {len(FEATURES)}] x) => (float[N, 1] y)'
        f"{{ h0 = Identity(x) {layers} y = MatMul(h{len(widths)}, w{len(widths)}) }}"
    )
    for i, shape in enumerate(shapes):
        weight = rng.standard_normal(shape, np.float32) * np.float32(2 / shape[0]) ** 0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return model


def labelled_rows(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    x = rng.standard_normal((rows, len(FEATURES)), np.float32)
    signal = np.sin(x[:, :16] * 2).sum(1) + (x[:, 16:24] * x[:, 24:]).sum(1) + rng.standard_normal(rows)
    return x, signal.argsort().argsort() * classes // rows


def forest(rows: int) -> onnx.ModelProto:
    """100 unpruned trees."""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    x, y = labelled_rows(rows, classes=2)
    return to_onnx(RandomForestClassifier(100, random_state=0, n_jobs=-1).fit(x, y), x[:1], options={"zipmap": False})


def xgboost(rows: int) -> onnx.ModelProto:
    """Five classes with XGBoost's defaults: 100 rounds, 6 deep."""
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost import XGBClassifier

    model = XGBClassifier(random_state=0).fit(*labelled_rows(rows, classes=5))
    return convert_xgboost(model, initial_types=[("x", FloatTensorType([None, len(FEATURES)]))])


if __name__ == "__main__":
    kind, file, *training_rows = sys.argv[1:]
    onnx.save({"forest": forest, "xgboost": xgboost}[kind](int(*training_rows or [20_000])), file)
