"""The TreeSHAP kernel beside its reference, on random trees. The libraries are the oracle in the tests of boosters."""

import numpy as np
import pytest

from batchinfer.runtime import GraphBuilder
from batchinfer.runtime.backends.cpu.kernels.tabular.shap import WalkedShap
from batchinfer.runtime.operators.tabular.ensemble import Ensemble, Tree
from batchinfer.runtime.operators.tabular.shap import tree_shap

from ...harness import guarded_engine, targets

WIDTH = 6


def random_tree(rng, splits, target):
    """Some nodes were reached by no row of training, and the last feature is a category."""
    nodes = 2 * splits + 1
    left, covers = np.full(nodes, -1), np.full(nodes, 1000.0)
    for first in range(1, nodes, 2):
        parent = rng.choice(np.flatnonzero(left[:first] < 0)[-3:])
        left[parent], share = first, rng.choice([0, 0.01, 0.3, 0.5, 0.9]) if first > 5 else 0.4
        covers[first : first + 2] = covers[parent] * share, covers[parent] * (1 - share)
    features = rng.integers(WIDTH, size=nodes)
    sets = {at: rng.choice(4, 2).tolist() for at in np.flatnonzero((features == WIDTH - 1) & (left >= 0)).tolist()}
    tests = features, rng.integers(4, size=nodes).astype(float), rng.random(nodes) < 0.5
    return Tree(left, np.where(left < 0, -1, left + 1), *tests, rng.standard_normal((nodes, 1)), covers, target, sets)


@targets
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_equal_the_reference_and_add_up_to_the_forest(target, dtype):
    rng, build = np.random.default_rng(0), GraphBuilder()
    trees = Ensemble([random_tree(rng, splits, splits % 2) for splits in (0, 1, 2, 7, 30, 61)], 2)
    x, keywords = (
        build.input("x", dtype, ["rows", WIDTH]),
        {"ensemble": trees, "credits": [0, 1, 1, 2, 4, 3], "width": 5},
    )
    build.output("total", build.op("Forest", x, **trees.attributes(dtype)))
    engine = guarded_engine(build.output("shap", build.op("TreeShap", x, **keywords)), target, WalkedShap)
    for rows in (1, 33, 150):
        given = rng.choice([0, 1, 2, 3, 4, np.nan], (rows, WIDTH)).astype(dtype)
        found = engine.run({"x": given})
        np.testing.assert_allclose(found["shap"], tree_shap(given, **keywords), atol=1e-10)
        np.testing.assert_allclose(found["shap"].sum(axis=2) + trees.expected, found["total"], atol=1e-5)
