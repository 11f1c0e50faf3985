"""Read a Forest from the attributes of ONNX's tree operators, trusting none of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .forest import EQ, LEAF, MEMBER, Forest, Splits, Weights, build_forest, check_range

MODES = {f"BRANCH_{name}": at for at, name in enumerate(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"))} | {"LEAF": LEAF}
Attributes = Mapping[str, Any]


def listed(given: Attributes, name: str, dtype: Any, length: int | None = None) -> np.ndarray:
    """A list, which may also be given as a tensor."""
    array = np.ravel(np.asarray(given.get(f"{name}_as_tensor", given.get(name, ())), dtype))
    if length is not None and len(array) != length:
        raise ValueError(f"{name} has {len(array)} entries, where {length} are needed")
    return array


def _missing_is_true(given: Attributes, nodes: int) -> np.ndarray:
    name = "nodes_missing_value_tracks_true"
    return listed(given, name, bool, nodes) if len(given.get(name, ())) else np.zeros(nodes, bool)


def _node_names(trees: np.ndarray, ids: np.ndarray) -> np.ndarray:
    check_range("tree", trees, 2**31)
    check_range("node", ids, 2**31)
    return trees << 32 | ids


def read_by_ids(given: Attributes, prefix: str, dtype: Any, targets: int, aggregate: str) -> Forest:
    """For the operators that name a node by its tree and an id. A tree's root is its first node."""
    modes = np.fromiter(map(MODES.__getitem__, given["nodes_modes"]), np.int8)
    trees, ids, features, if_true, if_false = (
        listed(given, f"nodes_{name}ids", np.int64, len(modes))
        for name in ("tree", "node", "feature", "truenode", "falsenode")
    )
    is_leaf = modes == LEAF
    at = np.flatnonzero(~is_leaf)
    numbers = np.where(is_leaf, len(at) + np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    names, order = np.unique(_node_names(trees, ids), return_index=True)
    if len(names) < len(modes):
        raise ValueError("two nodes of one tree have the same id")

    def find(trees: np.ndarray, ids: np.ndarray) -> np.ndarray:
        wanted = _node_names(trees, ids)
        found = np.searchsorted(names[:-1], wanted)
        if (wrong := names[found] != wanted).any():
            raise ValueError(f"tree {trees[wrong][0]} has no node {ids[wrong][0]}")
        return numbers[order[found]]

    tests = modes, features, listed(given, "nodes_values", dtype, len(modes)), _missing_is_true(given, len(modes))
    splits = Splits(*(each[at] for each in tests), *(find(trees[at], ids[at]) for ids in (if_true, if_false)))
    values = listed(given, f"{prefix}_weights", dtype)
    *owners, weighted = (listed(given, f"{prefix}_{each}ids", np.int64, len(values)) for each in ("tree", "node", ""))
    leaves = find(*owners) - len(at)
    weights = Weights(*(each[leaves >= 0] for each in (leaves, weighted, values)))  # a split's weight is never used
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    return build_forest(splits, weights, roots, len(modes) - len(at), targets, aggregate)


def read_by_positions(given: Attributes, dtype: Any, targets: int, aggregate: str) -> Forest:
    """For TreeEnsemble, which lists its splits and its leaves apart."""
    modes, values = listed(given, "nodes_modes", np.int64), listed(given, "leaf_weights", dtype)
    roots, count = listed(given, "tree_roots", np.int64), len(modes)
    check_range("mode", modes, MEMBER + 1)
    check_range("root", roots, count)
    members = listed(given, "membership_values", dtype)

    def children(side: str) -> np.ndarray:
        ids = listed(given, f"nodes_{side}nodeids", np.int64, count)
        is_leaf = listed(given, f"nodes_{side}leafs", bool, count)
        check_range("node", ids, np.where(is_leaf, len(values), count))
        return ids + is_leaf * (count + np.count_nonzero(~np.isnan(members)))

    tests = modes, listed(given, "nodes_featureids", np.int64, count), listed(given, "nodes_splits", dtype, count)
    splits = unroll_sets(Splits(*tests, _missing_is_true(given, count), children("true"), children("false")), members)
    weights = Weights(np.arange(len(values)), listed(given, "leaf_targetids", np.int64, len(values)), values)
    return build_forest(splits, weights, roots, len(values), targets, aggregate)


def unroll_sets(splits: Splits, members: np.ndarray) -> Splits:
    """Each member becomes a new EQ split, and leads on to the next. The MEMBER split then only routes NaN."""
    ends, has_set = np.isnan(members), splits.modes == MEMBER
    sets = np.count_nonzero(ends) + np.count_nonzero(~ends[-1:])
    if sets != np.count_nonzero(has_set):
        raise ValueError(f"membership_values has {sets} sets for {np.count_nonzero(has_set)} splits")
    owners = np.flatnonzero(has_set)[np.cumsum(ends)[~ends]]
    links = len(has_set) + np.arange(len(owners))
    is_first, is_last = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
    if_false = np.append(splits.if_false, np.where(is_last, splits.if_false[owners], links + 1))
    if_false[owners[is_first]] = links[is_first]
    return Splits(
        np.append(np.where(has_set, EQ, splits.modes), np.full(len(owners), EQ)),
        np.append(splits.features, splits.features[owners]),
        np.append(np.where(has_set, np.nan, splits.values), members[~ends]),
        np.append(splits.missing_is_true, np.zeros(len(owners), bool)),
        np.append(splits.if_true, splits.if_true[owners]),
        if_false,
    )
