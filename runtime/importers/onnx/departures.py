"""Where ONNX Runtime departs from ONNX's specification.

A graph is mended as it is imported, so that every way of running it agrees. Most such nodes have a reference that is
right, and are just kept from the delegate. A node with no one right result is refused.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...editing import GraphBuilder
from ...errors import ModelError
from ...ir import Dim, Graph, Node, Value
from ...operators import FLOATS, ML
from ...operators.networks.windows import Window
from ...operators.tabular.encoders import label_table
from ...operators.tabular.forest import MEMBER, NEQ
from ...operators.tabular.ml import TRANSFORMS, transformed
from ...operators.tabular.tree_attributes import Attributes, listed

CORRECTIONS = {
    "post_transform": "a model's post_transform now applies to one score too, and PROBIT is exact",
    "base values": "a tree model's base values are now added to every score",
    "two classes": "a classifier of two classes now gives its own labels, and the one with the higher score",
    "class with no weight": "a class that no leaf weighs now scores 0, and can win",
    "missing value": "NaN now takes the route that a BRANCH_NEQ split states",
    "label keys": "a LabelEncoder now matches NaN, and takes the last of equal keys",
}
"""The departures that version 0.1 shared."""


def mend_departures(graph: Graph) -> None:
    for node in graph.all_nodes:
        if node.domain == "" and node.op in _NETWORK_MENDS:
            _NETWORK_MENDS[node.op](graph, node)
        found = list(_departures(node)) if node.domain == ML else []
        graph.corrections |= {name: CORRECTIONS[name] for name in found if name in CORRECTIONS}
        if found and node.op.startswith("SVM"):
            _mend_support_vectors(graph, node)
        elif found:
            if node.op.startswith(("Tree", "Linear")) and node.inputs[0].shape is None:
                node.inputs[0].shape = (Dim.unknown(), Dim.unknown())
            node.delegable = False


def _departures(node: Node) -> Iterator[str]:
    given, transform = node.attributes, node.attributes.get("post_transform", "NONE")
    transform = transform if isinstance(transform, str) else list(TRANSFORMS)[transform]
    is_lone = "Classifier" not in node.op and given.get("n_targets", given.get("targets", 1)) == 1
    if (transform == "PROBIT" and node.op != "SVMClassifier") or (transform != "NONE" and is_lone):
        yield "post_transform"
    if node.op.startswith("TreeEnsemble"):
        yield from _in_splits(given)
    base = listed(given, "base_values", float)
    labels = next((each for name, each in given.items() if name.startswith("classlabels") and len(each)), ())
    match node.op, len(labels):
        case "ZipMap" | "TreeEnsembleClassifier" | "LinearClassifier", 0:
            raise ValueError(f"{node} has no class labels")
        case "TreeEnsembleRegressor", _ if base.any():
            is_sum = given.get("aggregate_function", "SUM") in ("SUM", "AVERAGE")
            if not (is_lone and is_sum) and not _weighs_all(given, "target", given["n_targets"]):
                yield "base values"
        case "TreeEnsembleClassifier", 2:
            yield from _in_two_classes(given, list(labels), base, transform)
        case "TreeEnsembleClassifier", classes if classes > 2 and not len(base):
            if (listed(given, "class_weights", float) < 0).any() and not _weighs_all(given, "class", classes):
                yield "class with no weight"
        case "LinearClassifier", 2 if len(given.get("intercepts", ())) == 1 and transform not in ("LOGISTIC", "PROBIT"):
            yield "two classes"
        case "SVMClassifier", _ if transform == "LOGISTIC" and len(node.outputs) == 2:
            yield "coarse logistic"
        case "SVMClassifier", 2 if len(given.get("vectors_per_class", ())) and not len(given.get("prob_a", ())):
            if transform == "NONE" and len(node.outputs) == 2:
                yield "two classes"
        case "LabelEncoder", _ if node.opset > 1:
            keys = label_table(given).keys
            if len(set(keys.tolist())) < len(keys) or (node.opset < 4 and (keys != keys).any()):
                yield "label keys"


def _in_splits(given: Attributes) -> Iterator[str]:
    modes = given.get("nodes_modes", [])
    if isinstance(modes, list):
        unequal = np.array(modes) == "BRANCH_NEQ" if "BRANCH_NEQ" in modes else np.empty(0, bool)
    else:
        unequal = modes == NEQ
        if (modes == MEMBER).any():
            yield "fraction in a set"
    routes = listed(given, "nodes_missing_value_tracks_true", bool)
    if unequal.any() and not (len(routes) and routes[unequal].all()):
        yield "missing value"


def _in_two_classes(given: Attributes, labels: list, base: np.ndarray, transform: str) -> Iterator[str]:
    """It is right where class 0 alone has weights, or where both do as CatBoost's do with no bias."""
    ids, weights = listed(given, "class_ids", np.int64), listed(given, "class_weights", float)
    if len(base) == 2 or (len(base) and ids.any()):
        yield "base values"
    if not ids.any():
        if transform.startswith("SOFTMAX") or (transform == "LOGISTIC" and (weights >= 0).all()):
            yield "two classes"
        return
    alternate = np.array_equal(ids, np.resize([0, 1], len(ids) // 2 * 2))
    are_opposite = alternate and np.allclose(weights[::2], -weights[1::2])
    if not are_opposite or (labels != [0, 1] and not isinstance(labels[0], str)):
        yield "two classes"


def _weighs_all(given: Attributes, prefix: str, targets: int) -> bool:
    """Whether each target has a tree that weighs it at every leaf."""
    is_leaf = np.fromiter(map("LEAF".__eq__, given["nodes_modes"]), bool)
    trees, leaves = np.unique(listed(given, "nodes_treeids", np.int64)[is_leaf], return_counts=True)
    owners = np.searchsorted(trees[:-1], listed(given, f"{prefix}_treeids", np.int64))
    pairs, weighed = np.unique(listed(given, f"{prefix}_ids", np.int64) * len(trees) + owners, return_counts=True)
    return len(np.unique(pairs[weighed >= leaves[pairs % len(trees)]] // len(trees))) == targets


def _detached(graph: Graph, node: Node) -> tuple[Value, Value]:
    """The node's last output, to be defined anew, and the value that the node now gives in its place."""
    result = node.outputs[-1]
    node.outputs[-1] = graph.add(replace(result, consumers=[]), result.name)
    return result, node.outputs[-1]


def _mend_support_vectors(graph: Graph, node: Node) -> None:
    """It ignores a regressor's post_transform, has a coarse LOGISTIC, and swaps the raw scores of two classes."""
    build, (result, scores) = GraphBuilder(graph), _detached(graph, node)
    transform = node.attributes.pop("post_transform", "NONE")
    graph.redefine(result, build.op("Neg", scores) if transform == "NONE" else transformed(build.op, scores, transform))


def _mend_masked_scores(graph: Graph, node: Node) -> None:
    """Where Attention's fourth output is masked, it has the lowest float in place of -inf."""
    is_masked = node.attributes.get("is_causal") or node.input(3).dtype == bool
    if is_masked and len(node.outputs) == 4 and node.outputs[3].dtype in FLOATS:
        build, (result, scores) = GraphBuilder(graph), _detached(graph, node)
        lowest, hidden = np.array([np.finfo(np.dtype(scores.dtype)).min, -np.inf], scores.dtype)
        graph.redefine(result, build.op("Where", build.op("LessOrEqual", scores, lowest), hidden, scores))


def _refuse_training(_: Graph, node: Node) -> None:
    if node.input(2).scalar and node.input(1).scalar != 0:
        raise ModelError(f"{node} is in training mode, so it zeroes values at random. Export the model after eval().")


def _refuse_overhang(_: Graph, node: Node) -> None:
    given, shape = node.attributes, node.inputs[0].shape
    if not (given.get("ceil_mode") and given.get("count_include_pad") and max(given.get("dilations", [1])) > 1):
        return
    window = Window.of(given["kernel_shape"].tolist(), given)
    for axis, stride in enumerate(() if window.auto_pad.startswith("SAME") else window.strides):
        size, padding = shape[2 + axis] if shape else None, sum(window.pads[axis :: len(window.kernel)])
        if stride > 1 and (not isinstance(size, int) or (size + padding - window.span(axis)) % stride):
            raise ModelError(
                f"{node} counts padding in a dilated window that can overhang its input, and libraries disagree on "
                "that average. Export it with ceil_mode or count_include_pad off."
            )


_NETWORK_MENDS = {"Attention": _mend_masked_scores, "AveragePool": _refuse_overhang, "Dropout": _refuse_training}
