"""Where ONNX Runtime departs from the specification, both paths follow the specification.

A graph has a correction if its results differ from ONNX Runtime's, which version 0.1 gave.
"""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from scipy import special

from batchinfer.runtime import Engine, ModelError, load_graph, prepare

from ..backends.cpu.test_trees import STUMP
from ..forests import one_node, random_forest, random_rows
from ..harness import floats, model_from, run_onnxruntime

TRANSFORMS = {
    "NONE": lambda scores: scores,
    "LOGISTIC": special.expit,
    "SOFTMAX": lambda scores: special.softmax(scores, axis=1),
    "PROBIT": special.ndtri,
}


def agree(found, expected):
    return all(
        np.allclose(a, b, 1e-5, 1e-6, equal_nan=True) if a.dtype.kind == "f" else np.array_equal(a, b)
        for a, b in zip(found.values(), expected, strict=True)
    )


def assert_gives(model, x, *expected):
    graph = load_graph(model)
    for optimize in (True, False):
        assert agree(Engine(prepare(graph, optimize=optimize)).run({"x": x}), expected), optimize
    assert graph.corrections or agree(run_onnxruntime(model, {"x": x}), expected)
    return graph.corrections


def totals(forest, x, targets):
    """ONNX Runtime sums leaves correctly."""
    renamed = {name.replace("class_", "target_"): given for name, given in forest.items()}
    return run_onnxruntime(one_node("TreeEnsembleRegressor", {"x": x}, n_targets=targets, **renamed), {"x": x})["y0"]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("served", [[[0]], [[0, 1, 2]], [None] * 3], ids=["one", "three", "some-have-no-weight"])
def test_a_tree_regressor_adds_its_base_and_applies_its_transform(served, transform):
    rng, targets = np.random.default_rng(2), 1 if served == [[0]] else 3
    x, forest, base = random_rows(rng, 50), random_forest(rng, [9, 9], targets=served, lowest=0), [0.1, 0.05, 0.15]
    given = {"n_targets": targets, "base_values": base[:targets], "post_transform": transform}
    expected = TRANSFORMS[transform](totals(forest, x, targets) + base[:targets])
    corrections = assert_gives(one_node("TreeEnsembleRegressor", {"x": x}, **forest, **given), x, expected)
    assert not (corrections and transform == "NONE" and None not in served)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("LinearRegressor", {"intercepts": [0.5]}), ("SVMRegressor", {"rho": [0.5], "kernel_params": [0.0] * 3})],
)
def test_other_regressors_apply_their_transform(op, attributes, transform):
    x = floats(9, 2)
    model = one_node(op, {"x": x}, coefficients=[0.1, -0.05], post_transform=transform, **attributes)
    assert bool(assert_gives(model, x, TRANSFORMS[transform](x @ [[0.1], [-0.05]] + 0.5))) == (transform != "NONE")


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("lowest", [0, -1], ids=["positive", "signed"])
@pytest.mark.parametrize(
    ("classes", "served", "base"),
    [
        *((2, served, base) for served in ([[0]], [[1]], [[0, 1]]) for base in (None, [0.1], [0.1, -0.2])),
        pytest.param(2, [None] * 2, None, id="some-rows-score-one-of-two"),
        pytest.param(4, [None] * 4, None, id="a-class-with-no-weight-can-win"),
        pytest.param(3, [[0], [1], [2]], [0.5, 0.1, 0.3], id="boosted"),
    ],
)
def test_a_tree_classifier_gives_the_label_of_its_best_score(classes, served, base, lowest, transform):
    rng = np.random.default_rng(3)
    x, forest = random_rows(rng, 60), random_forest(rng, [9] * 3, "class", served, lowest=lowest)
    labels = [7, 5, 9, 8][:classes] if lowest else [*"bacd"[:classes]]
    given = {f"classlabels_{'int64s' if lowest else 'strings'}": labels, "base_values": base}
    scores = totals(forest, x, classes) + np.float32(base or 0)
    if served in ([[0]], [[1]]):
        second = scores[:, served[0]]
        scores = np.hstack([1 - second if (lowest, transform) == (0, "NONE") else -second, second])
    model = one_node("TreeEnsembleClassifier", {"x": x}, 2, **forest, **given, post_transform=transform)
    assert_gives(model, x, np.take(labels, scores.argmax(axis=1)), TRANSFORMS[transform](scores))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_a_linear_classifier_with_one_score(transform):
    x, given = floats(9, 2), {"coefficients": [1.0, -2.0], "intercepts": [0.5], "classlabels_ints": [4, 2]}
    model = one_node("LinearClassifier", {"x": x}, 2, **given, post_transform=transform)
    assert_gives(model, x, *ReferenceEvaluator(model).run(None, {"x": x}))


@pytest.mark.parametrize("route", [0, 1])
def test_nan_takes_its_stated_route_at_an_inequality(route):
    x = np.float32([[0, np.nan], [0, 0.5], [0, 1]])
    split = {"nodes_modes": ["BRANCH_NEQ", "LEAF", "LEAF"], "nodes_missing_value_tracks_true": [route, 0, 0]}
    model = one_node("TreeEnsembleRegressor", {"x": x}, **STUMP | split)
    assert bool(assert_gives(model, x, [[2 - route], [2], [1]])) == (route == 0)


def test_a_mended_node_needs_no_declared_shape():
    x = np.float32([[0, 0], [0, 1]])
    model = one_node("TreeEnsembleRegressor", {"x": x}, **STUMP, post_transform="LOGISTIC")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_gives(model, x, special.expit([[1], [2]]))


@pytest.mark.parametrize("opset", [2, 4])
def test_label_encoder_matches_nan_and_takes_the_last_of_equal_keys(opset):
    x = np.float32([2, np.nan, 5])
    model = one_node("LabelEncoder", {"x": x}, opset=opset, keys_floats=[2.0, np.nan, 2.0], values_int64s=[1, 2, 3])
    assert_gives(model, x, [3, 2, -1])


def test_a_classifier_with_no_labels_is_refused():
    with pytest.raises(ModelError, match="no class labels"):
        load_graph(one_node("LinearClassifier", {"x": floats(1, 2)}, 2, coefficients=[1.0, 2.0]))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("node", "x", "expected"),
    [
        (
            'AveragePool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">',
            np.float32([[[1, 2, 4, 8]]]),
            [[[2, 2.5, 5, 4]]],
        ),
        (
            'StringNormalizer<case_change_action = "UPPER", stopwords = ["ÉTÉ"]>',
            np.array(["été", "straße"], object),
            ["STRASSE"],
        ),
    ],
)
def test_standard_operators(node, x, expected, optimize):
    kind = "string" if x.dtype == object else "float"
    model = model_from(f"g ({kind}{list(x.shape)} x) => ({kind}[] y) {{ y = {node}(x) }}")
    assert Engine(prepare(load_graph(model), optimize=optimize)).run({"x": x})["y"].tolist() == expected


@pytest.mark.parametrize(("pads", "expected"), [([2**40, -(2**40)], [9] * 3), ([-4, 3], [9] * 2), ([1, -1], [9, 0, 1])])
def test_pad_crops_before_it_pads(pads, expected):
    model = model_from("g (int64[3] x) => (int64[m] y) { y = Pad(x, pads, fill) }", pads=pads, fill=9)
    assert Engine.load(model, delegate=False).run({"x": np.arange(3)})["y"].tolist() == expected


MARGINS = np.float32([[-np.inf, -80, -30, -18, -17, -16, -1, 0, 3, 20, 100, np.inf]]).T


def on_both_paths(model, inputs):
    return [Engine(prepare(load_graph(model), optimize=optimize)).run(inputs) for optimize in (True, False)]


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize(
    "body",
    [
        pytest.param("a = Trilu<upper = 0>(x) b = Sigmoid(a) y = Trilu<upper = 0>(b)", id="between-delegated-nodes"),
        pytest.param(
            "y = If(yes) <then_branch = t () => (KIND[n, 1] a) { a = Sigmoid(x) },"
            " else_branch = e () => (KIND[n, 1] b) { b = Neg(x) }>",
            id="in-a-branch",
        ),
    ],
)
def test_a_delegated_sigmoid_keeps_the_digits_of_rare_events(body, kind):
    model = model_from(f"g (KIND[n, 1] x) => (KIND[n, 1] y) {{ {body} }}".replace("KIND", kind), yes=True)
    x = MARGINS.astype(np.float32 if kind == "float" else np.float64)
    for found in on_both_paths(model, {"x": x}):
        np.testing.assert_allclose(found["y"], special.expit(x), rtol=1e-6)


@pytest.mark.parametrize("op", ["LinearClassifier", "SVMClassifier"])
def test_a_logistic_classifier_keeps_the_digits_of_rare_classes(op):
    x, weights = MARGINS[1:-2], [1.0, 0.5, -0.25]
    offsets = {"intercepts": [0.0] * 3} if op == "LinearClassifier" else {"rho": [0.0], "kernel_params": [0.0] * 3}
    model = one_node(
        op, {"x": x}, 2, coefficients=weights, classlabels_ints=[0, 1, 2], post_transform="LOGISTIC", **offsets
    )
    for found in on_both_paths(model, {"x": x}):
        np.testing.assert_allclose(found["y1"], special.expit(x * np.float32(weights)), rtol=1e-6)


def test_logistic_trees_keep_the_digits_of_rare_classes():
    rng = np.random.default_rng(0)
    x, forest = random_rows(rng, 50), random_forest(rng, [9, 9], targets=[[0, 1, 2]])
    given = {"n_targets": 3, "base_values": [-20.0] * 3, "post_transform": "LOGISTIC"}
    for found in on_both_paths(one_node("TreeEnsembleRegressor", {"x": x}, **given, **forest), {"x": x}):
        np.testing.assert_allclose(found["y0"], special.expit(totals(forest, x, 3) - 20), rtol=1e-5)


def test_attentions_masked_scores_are_minus_infinity():
    node = 'y, "", "", s = Attention<is_causal = 1, qk_matmul_output_mode = 2>(x, x, x)'
    model, x = model_from(f"g (float[n, 2, 3, 4] x) => (float[n, 2, 3, 3] s) {{ {node} }}", 23), floats(2, 2, 3, 4)
    expected = np.where(np.tri(3, dtype=bool), x @ x.swapaxes(2, 3) / 2, -np.inf)
    for found in on_both_paths(model, {"x": x}):
        np.testing.assert_allclose(found["s"], expected, atol=1e-5)


@pytest.mark.parametrize(("ratio", "training"), [(0.5, True), (0, True), (0.5, False)])
def test_dropout_is_refused_if_it_would_drop(ratio, training):
    model = model_from("g (float[n] x) => (float[n] y) { y = Dropout(x, r, t) }", r=np.float32(ratio), t=training)
    if ratio and training:
        with pytest.raises(ModelError, match="training mode"):
            load_graph(model)
    else:
        assert_gives(model, floats(9), floats(9))


def test_a_dilated_average_that_counts_padding_may_not_overhang():
    pool = "AveragePool<kernel_shape = [2], strides = [2], dilations = [2], ceil_mode = 1, count_include_pad = 1>"
    text, x = f"g (float[n, 1, SIZE] x) => (float[n, 1, m] y) {{ y = {pool}(x) }}", floats(2, 1, 5)
    assert_gives(model_from(text.replace("SIZE", "5")), x, (x[..., :3:2] + x[..., 2::2]) / 2)
    for size in ("6", "length"):
        with pytest.raises(ModelError, match="overhang"):
            load_graph(model_from(text.replace("SIZE", size)))
