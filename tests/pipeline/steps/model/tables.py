"""Data and checks for models of tables. The oracle is the library that trained each."""

import numpy as np
import pandas as pd

from batchinfer.jobs import Job
from batchinfer.pipeline.steps.model import load_model

ROWS = 600


def frame(rows=ROWS, seed=0, gaps=True):
    """Columns as people have them, and a signal in each."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"age": rng.integers(18, 90, rows), "net income": rng.lognormal(10, 1, rows)})
    x["ratio"], x["often_zero"] = (
        rng.standard_normal(rows).round(1),
        rng.standard_normal(rows) * (rng.random(rows) < 0.6),
    )
    x["city"], x["branch"] = (
        rng.choice(["Oslo", "Bern", "Lima", "Pune", "Kyiv"], rows),
        rng.choice([7, 30, 500, 2**40], rows),
    )
    signal = (
        x.age / 30
        + x.ratio
        + (x.often_zero == 0)
        + x.city.isin(["Lima", "Kyiv"])
        - (x.branch == 30)
        + np.log(x["net income"])
        - 12
    )
    if gaps:
        x.loc[rng.random(rows) < 0.1, "ratio"], x.loc[rng.random(rows) < 0.1, "city"] = np.nan, None
    return x, (signal + rng.standard_normal(rows) / 4).to_numpy()


NUMBERS = ["age", "net income", "ratio", "often_zero"]


def categorical(x):
    return x.astype({name: "category" for name in ("city", "branch") if name in x})


def target(signal, kind):
    return {"real": signal, "positive": np.exp(signal / 3), "share": 1 / (1 + np.exp(-signal))}.get(
        kind, np.digitize(signal, [0, 1][: int(kind[-1]) - 1]) if kind[-1].isdigit() else None
    )


def score(path, x, **keys):
    """With the columns in another order than that of training."""
    return Job(model={"path": path, **keys}, output={"path": "unused", "keep": []}).score(x[x.columns[::-1]])


def matrix(column):
    values = column.combine_chunks()
    return (
        np.stack([each.to_numpy() for each in values.flatten()], axis=1)
        if values.type.num_fields > 1
        else np.array(values.to_pylist())
    )


def assert_same(found, expected, tolerance=1e-6):
    found = matrix(found) if hasattr(found, "chunks") else found
    np.testing.assert_allclose(
        found, np.reshape(expected, found.shape), rtol=tolerance, atol=tolerance / 2 * np.abs(expected).mean()
    )


def assert_predicts_as(model, path, x, given=None, **keys):
    """For a model with scikit-learn's methods."""
    scores, given = score(path, x, **keys), x if given is None else given
    if "probabilities" in scores.column_names:
        assert scores["probabilities"].type.names == list(map(str, model.classes_))
        assert_same(scores["probabilities"], model.predict_proba(given))
    if hasattr(model, "classes_") and len(model.classes_):
        assert scores["prediction"].to_pylist() == model.predict(given).ravel().tolist()
    else:
        assert_same(scores["prediction"], model.predict(given))
    return scores


def is_converted(path):
    return load_model(str(path))[1].facts.modules is None


def around(x, thresholds):
    """Rows with a value on each threshold, and on the floats of both widths to either side."""
    rows = []
    for column, value in thresholds[:: max(len(thresholds) // 60, 1)]:
        narrow = np.float32(value)
        near = [
            value,
            narrow,
            *(np.nextafter(each, type(each)(way)) for each in (value, narrow) for way in (-np.inf, np.inf)),
        ]
        middles = [(float(narrow) + float(each)) / 2 for each in near[-2:]]
        near += [np.nextafter(middle, way) for middle in middles for way in (-np.inf, middle, np.inf)]
        rows += [x.sample(len(near), random_state=len(rows)).assign(**{column: np.array(near, np.float64)})]
    return pd.concat([x, *rows], ignore_index=True)
