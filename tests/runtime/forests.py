"""Random tree ensembles, and single ai.onnx.ml nodes, as ONNX models."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
NUMBERS = [-np.inf, -2.5, -1, -1e-40, -0.0, 0.0, 1e-40, 0.1, 1, 2, 3, 40, np.inf]
"""Thresholds and features come from one short list, so that they are often equal."""


def one_node(op, inputs, outputs=1, opset=3, **attributes):
    """`inputs` are arrays by name, whose types the model takes, for any number of rows."""
    names = [f"y{at}" for at in range(outputs)]
    tensors = {name: numpy_helper.from_array(a) for name, a in attributes.items() if isinstance(a, np.ndarray)}
    node = helper.make_node(op, list(inputs), names, "it", domain="ai.onnx.ml", **attributes | tensors)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]])
        for name, x in inputs.items()
    ]
    graph = helper.make_graph([node], op, declared, [onnx.ValueInfoProto(name=name) for name in names])
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def random_rows(rng, rows, width=5, dtype=np.float32):
    return rng.choice([*NUMBERS, np.nan, np.nan, *rng.standard_normal(9)], (rows, width)).astype(dtype)


def random_tree(rng, leaves):
    """Each split's children by its id, where 0 is the root. Any other id is a leaf."""
    children, tips = {}, [0]
    while len(tips) < leaves:
        new = [2 * len(children) + 1, 2 * len(children) + 2]
        children[tips.pop(rng.integers(len(tips)))] = new
        tips += new
    return children


def random_forest(rng, sizes, prefix="target", targets=((0,),), modes=MODES, width=5, lowest=-1.0, dtype=np.float32):
    """`sizes` are in leaves. Tree t weighs the targets `targets[t]`, cyclically; None picks one for each leaf."""
    lists = defaultdict(list)
    for tree, leaves in enumerate(sizes):
        children, served = random_tree(rng, leaves), targets[tree % len(targets)]
        for node in range(2 * leaves - 1):
            mode = f"BRANCH_{rng.choice(modes)}" if node in children else "LEAF"
            if_true, if_false = children.get(node, (0, 0))
            fields = {"treeids": tree, "nodeids": node, "truenodeids": if_true, "falsenodeids": if_false}
            fields |= {"featureids": rng.integers(width), "missing_value_tracks_true": rng.integers(2)}
            fields["missing_value_tracks_true"] |= mode == "BRANCH_NEQ"  # ONNX Runtime knows no other route there
            fields |= {"modes": mode, "values": rng.choice([*NUMBERS, np.nan, rng.standard_normal()])}
            for name, value in fields.items():
                lists[f"nodes_{name}"].append(value)
            for target in () if node in children else served or [rng.integers(len(targets))]:
                weight = {"treeids": tree, "nodeids": node, "ids": target, "weights": rng.uniform(lowest, 0.4)}
                for name, value in weight.items():
                    lists[f"{prefix}_{name}"].append(value)
    if dtype == np.float64:
        lists |= {f"{name}_as_tensor": np.array(lists.pop(name)) for name in ("nodes_values", f"{prefix}_weights")}
    return dict(lists)


def random_ensemble(rng, sizes, targets, dtype):
    """The attributes of a TreeEnsemble, with every mode."""
    lists, weights = defaultdict(list), 0
    for leaves in sizes:
        children, root = random_tree(rng, leaves), len(lists["nodes_featureids"])
        lists["tree_roots"].append(root)
        for pair in children.values():
            lists["nodes_featureids"].append(int(rng.integers(5)))
            lists["nodes_missing_value_tracks_true"].append(int(rng.integers(2)))
            for side, child in zip(("true", "false"), pair, strict=True):
                lists[f"nodes_{side}leafs"].append(int(child not in children))
                at = root + list(children).index(child) if child in children else weights
                lists[f"nodes_{side}nodeids"].append(at)
                weights += child not in children
    modes = np.append(rng.choice([0, 1, 2, 3, 4, 5, 6, 6], len(lists["nodes_featureids"]) - 1), 6)
    sets = [
        [*rng.choice([-1, 0, 1, 2, 3, 40], rng.integers(1, 5), replace=False), np.nan] for mode in modes if mode == 6
    ]
    return dict(lists) | {
        "nodes_modes": modes.astype(np.uint8),
        "nodes_missing_value_tracks_true": (lists["nodes_missing_value_tracks_true"] | (modes == 5)).tolist(),
        "nodes_splits": rng.choice(NUMBERS, len(modes)).astype(dtype),
        "membership_values": np.concatenate(sets).astype(dtype),
        "leaf_weights": rng.standard_normal(weights).astype(dtype),
        "leaf_targetids": rng.integers(targets, size=weights).tolist(),
        "n_targets": targets,
    }
