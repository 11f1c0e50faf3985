"""Exact TreeSHAP (Lundberg and others, 2018), as a walk over every edge that is the same for every row.

Say the path to a leaf of value v tests feature j, which passes a share z_j of the training rows, and passes this row if
o_j is 1. The leaf then gives feature i

    v (o_i - z_i) * the integral over t in 0..1 of the product, over the other j, of (z_j + (o_j - z_j) t)

That is a polynomial, so Gauss-Legendre with half as many points as features is exact. The product is shared on the way
down a tree, and the sum on the way up. An edge that tests a feature again replaces the factor of the one before it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...ir import Value
from ..define import FLOATS, OURS, reference, shape_of
from .ensemble import Ensemble, Tree

EDGE = np.dtype(
    [
        *((name, np.int64) for name in ("level", "before", "feature", "credit", "points", "returns")),
        *((name, np.int64) for name in ("is_left", "nan_left", "set_start", "set_stop")),
        *((name, np.float64) for name in ("threshold", "share", "value")),
    ]
)
"""`level` is that of its child, and `before` that of the last edge on its path with this feature, or 0. `credit` is a
place in a row's result. After it, the walk goes up by `returns` edges. `value` is 0 unless it leads to a leaf."""


class Walk(NamedTuple):
    edges: np.ndarray
    members: np.ndarray
    """Of the sets. A test of a threshold has -1 as the start of its own."""


def walk_of(ensemble: Ensemble, credits: list[int], width: int) -> Walk:
    members: list[float] = []
    parts = [np.empty(0, EDGE)]
    for tree in ensemble.trees:
        for column in range(tree.values.shape[1]):
            edges = np.array(list(_edges(tree, column, members)), EDGE)
            edges["credit"] = (tree.target + column) * width + np.take(credits, edges["feature"])
            edges["points"] = (edges["points"].max(initial=0) + 1) // 2
            edges["returns"] = edges["level"] + 1 - np.append(edges["level"][1:], 1)
            parts.append(edges)
    return Walk(np.concatenate(parts), np.array([*members, np.nan]))


def _edges(tree: Tree, column: int, members: list[float]) -> Iterator[tuple]:
    """Depth first. For now, `points` is the number of features on the path."""
    left, right, features, covers = (each.tolist() for each in (tree.left, tree.right, tree.features, tree.covers))
    values, waiting = np.where(tree.left < 0, tree.values[:, column], 0).tolist(), [(0, None, 0, {})]
    thresholds, nan_left, sets = tree.thresholds.tolist(), tree.nan_left.tolist(), {}
    for node, own in tree.sets.items():
        sets[node] = len(members), len(members) + len(own)
        members.extend(own)
    while waiting:
        node, parent, level, path = waiting.pop()
        if parent is not None:
            feature, share = features[parent], covers[node] / covers[parent] if covers[parent] else 0.0
            before, path = path.get(feature, 0), path | {feature: level}
            test = node == left[parent], nan_left[parent], *sets.get(parent, (-1, -1)), thresholds[parent]
            yield level, before, feature, 0, len(path), 0, *test, share, values[node]
        if left[node] >= 0:
            waiting += [(child, node, level + 1, path) for child in (right[node], left[node])]


def quadrature(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Over 0..1."""
    places, weights = np.polynomial.legendre.leggauss(points)
    return (places + 1) / 2, weights / 2


def _contributions(x: Value, *, ensemble: Ensemble, width: int, **_: Any) -> Value:
    return Value(np.dtype(np.float64), (shape_of(x)[0], ensemble.targets, width))


@reference("TreeShap", _contributions, domain=OURS, types=FLOATS, glue=False, heavy=True)
def tree_shap(x: np.ndarray, *, ensemble: Ensemble, credits: list[int], width: int) -> np.ndarray:
    """`credits` has, for each column of x, the one of `width` features that its values are added to."""
    (edges, members), columns = walk_of(ensemble, credits, width), x.T.astype(np.float64)
    result, rules = np.zeros((ensemble.targets * width, len(x))), {n: quadrature(n) for n in set(edges["points"])}
    path: list[Any] = [(1.0, np.ones(len(x)), 1.0, 0, 0.0)]  # z, o, the product, and the credit and gain of the edge
    below: list[Any] = [0.0]
    for _, before, feature, credit, points, returns, is_left, nan_left, *test, share, value in edges.tolist():
        (start, stop, threshold), given, (t, weights) = test, columns[feature], rules[points]
        goes_left = np.isin(given, members[start:stop]) if start >= 0 else given <= threshold
        z0, o0, *_ = path[before]
        z, o = z0 * share, o0 * (np.where(np.isnan(given), nan_left, goes_left) == is_left)
        factor, old = z + (o - z) * t[:, None], z0 + (o0 - z0) * t[:, None]
        gain = weights[:, None] * (_ratio(o - z, factor) - _ratio(o0 - z0, old))
        path.append((z, o, product := path[-1][2] * _ratio(factor, old), credit, gain))
        below.append(value * product)
        for _ in range(returns):
            (*_, credit, gain), total = path.pop(), below.pop()
            result[credit] += (total * gain).sum(axis=0)
            below[-1] = below[-1] + total if len(below) > 1 else 0.0
    return result.T.reshape(len(x), ensemble.targets, width)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A factor is 0 only where all below it is."""
    return np.divide(a, b, out=np.zeros_like(b), where=b != 0)
