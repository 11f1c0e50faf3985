"""Forest kernels against the reference, and the tree operators against ONNX Runtime."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.runtime import Engine, ModelError, RunError, Target, load_graph, prepare
from batchinfer.runtime.backends.cpu.kernels.tabular.forest_bitmask import BitmaskForest
from batchinfer.runtime.backends.cpu.kernels.tabular.forest_walk import WalkedForest

from ...forests import MODES, one_node, random_ensemble, random_forest, random_rows
from ...harness import assert_close, guarded_engine, run_onnxruntime, run_reference, targets

KERNELS = [BitmaskForest, WalkedForest]
kernels = pytest.mark.parametrize("kernel", KERNELS)
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.5, 0, 0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
    "n_targets": 1,
}


def engine_with(kernel, model, target=None, threads=1):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "score", classmethod(lambda *_: 1000))
        return guarded_engine(model, target or Target.host(), kernel, threads)


def regressor(x, **attributes):
    return one_node("TreeEnsembleRegressor", {"x": x}, **attributes)


def assert_like_onnxruntime(model, x, tolerance=1e-6):
    expected = run_onnxruntime(model, {"x": x})
    assert_close(run_reference(model, {"x": x}), expected, tolerance)
    assert_close(Engine.load(model, delegate=False).run({"x": x}), expected, tolerance)


@targets
@kernels
@pytest.mark.parametrize(
    ("sizes", "options", "function"),
    [
        pytest.param([32, 1, 31, 2], {"modes": ["LEQ"]}, "SUM", id="one-word"),
        pytest.param([33, 64, 65, 1, 200], {"targets": [[2], [0]], "width": 35}, "SUM", id="a-target-for-each-tree"),
        pytest.param([40, 7, 9], {"targets": [range(19)]}, "MAX", id="leaves-wider-than-a-vector"),
        pytest.param(
            [70, 5], {"targets": [None] * 3, "dtype": np.float64}, "MIN", id="float64-with-unweighted-targets"
        ),
    ],
)
def test_kernel_gives_the_references_bits_at_any_size(target, kernel, sizes, options, function):
    rng = np.random.default_rng(0)
    x = random_rows(rng, 1100, options.get("width", 5), options.get("dtype", np.float32))
    forest = random_forest(rng, sizes, **options)
    model = regressor(x, **forest, n_targets=max(forest["target_ids"]) + 1, aggregate_function=function)
    engine, expected = engine_with(kernel, model, target), run_reference(model, {"x": x})["y0"]
    for rows in (0, 1, 3, 15, 16, 17, 33, 63, 64, 65, 127, 129, 255, 256, 257, 1100):
        assert engine.run({"x": x[len(x) - rows :]})["y0"].tobytes() == expected[len(x) - rows :].tobytes()


@kernels
def test_threads_change_no_bit(kernel):
    rng = np.random.default_rng(1)
    x = random_rows(rng, 3001)
    model = regressor(x, **random_forest(rng, [50] * 4), n_targets=1)
    assert_close(engine_with(kernel, model, threads=3).run({"x": x}), run_reference(model, {"x": x}), 0)


@kernels
def test_trees_that_are_only_leaves(kernel):
    x = np.zeros((3, 1), np.float32)
    model = regressor(x, **random_forest(np.random.default_rng(0), [1, 1]), n_targets=1)
    assert_close(engine_with(kernel, model).run({"x": x}), run_onnxruntime(model, {"x": x}), 0)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    sizes=st.lists(st.integers(1, 90), min_size=1, max_size=5),
    modes=st.lists(st.sampled_from(MODES), min_size=1),
    served=st.sampled_from([[[0]], [[0], [1], [2]], [[0, 1, 2]], [None] * 3]),
    function=st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
)
def test_any_regressor_is_exactly_onnxruntimes(seed, sizes, modes, served, function):
    rng = np.random.default_rng(seed)
    x, count = random_rows(rng, 150), 1 if served == [[0]] else 3
    base = [0.25, -1, 3][:count] if len(served) == 1 else None  # it drops the base of a target with no weight
    attributes = random_forest(rng, sizes, targets=served, modes=modes) | {"base_values": base}
    model = regressor(x, **attributes, n_targets=count, aggregate_function=function)
    for kernel in KERNELS:
        assert_close(engine_with(kernel, model).run({"x": x}), run_onnxruntime(model, {"x": x}), 0)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    sizes=st.lists(st.integers(2, 20), min_size=1, max_size=4),
    count=st.sampled_from([1, 3]),
    dtype=st.sampled_from([np.float32, np.float64]),
    function=st.integers(0, 3),
)
def test_any_tree_ensemble_is_exactly_onnxruntimes(seed, sizes, count, dtype, function):
    rng = np.random.default_rng(seed)
    x = random_rows(rng, 150, dtype=dtype).round()  # ONNX Runtime finds 1.3 in some sets that hold 1
    attributes = random_ensemble(rng, sizes, count, dtype)
    model = one_node("TreeEnsemble", {"x": x}, opset=5, **attributes, aggregate_function=function)
    expected = run_onnxruntime(model, {"x": x})
    if not Target.host().triple.startswith("x86"):  # on Arm, it also finds NaN in some sets that hold 0
        has_nan = np.isnan(x).any(axis=1)
        expected["y0"][has_nan] = run_reference(model, {"x": x[has_nan]})["y0"]
    for kernel in KERNELS:
        assert_close(engine_with(kernel, model).run({"x": x}), expected, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_classifier_takes_other_types(dtype):
    rng = np.random.default_rng(4)
    x, forest = rng.integers(-3, 4, (40, 5)).astype(dtype), random_forest(rng, [20] * 3, "class", dtype=dtype)
    assert_like_onnxruntime(one_node("TreeEnsembleClassifier", {"x": x}, 2, **forest, classlabels_int64s=[0, 1]), x)


@kernels
def test_a_set_holds_exactly_its_members(kernel):
    x = np.float32([[1], [1.3], [-0.5], [np.nan], [40], [0]])
    nodes = {"featureids": [0], "trueleafs": [1], "falseleafs": [1], "truenodeids": [1], "falsenodeids": [0]}
    nodes |= {"modes": np.uint8([6]), "splits": np.float32([0]), "missing_value_tracks_true": [1]}
    given = {f"nodes_{name}": nodes[name] for name in nodes} | {"tree_roots": [0], "leaf_targetids": [0, 0]}
    given |= {"leaf_weights": np.float32([0, 1]), "membership_values": np.float32([1, -0.5, 40, np.nan])}
    model = one_node("TreeEnsemble", {"x": x}, opset=5, n_targets=1, **given)
    assert engine_with(kernel, model).run({"x": x})["y0"].ravel().tolist() == [1, 0, 1, 1, 1, 0]


@kernels
def test_float64_is_never_narrowed(kernel):
    x = np.array([[0, 0.1], [0, np.nextafter(0.1, 1)]])
    model = regressor(x, **STUMP | {"nodes_values": None, "nodes_values_as_tensor": np.array([0.1, 0, 0])})
    assert engine_with(kernel, model).run({"x": x})["y0"].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "same id"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1 is out of range"),
        ({"nodes_featureids": [2, 0, 0]}, "reads feature 2, but a row has only 2"),
        ({"nodes_values": [0.5]}, "nodes_values has 1 entries, where 3"),
        ({"nodes_modes": ["BRANCH_NEAR", "LEAF", "LEAF"]}, "BRANCH_NEAR"),
        ({"target_ids": [0, 1]}, "target 1 is out of range"),
        ({"target_treeids": [0, 3]}, "tree 3 has no node 2"),
        ({"base_values": [1.0, 2.0]}, "2 entries for 1 targets"),
        ({"post_transform": "CUBE"}, "CUBE"),
    ],
)
def test_invalid_trees_are_refused_before_any_run(changes, message):
    with pytest.raises(ModelError, match=message):
        Engine.load(regressor(np.zeros((1, 2), np.float32), **STUMP | changes))


@kernels
def test_rows_that_are_too_narrow_never_reach_machine_code(kernel):
    model = regressor(np.zeros((1, 2), np.float32), **STUMP)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    engine = engine_with(kernel, model)
    assert engine.run({"x": np.ones((1, 40), np.float32)})["y0"].tolist() == [[2]]
    with pytest.raises(RunError, match="reads feature 1, but a row has only 1"):
        engine.run({"x": np.ones((4, 1), np.float32)})


def test_shared_nodes_are_walked_and_never_unfolded():
    """Each split leads to the next two, so there are 10^20 paths."""
    x, count = random_rows(np.random.default_rng(5), 40), 100
    nodes = {"treeids": [0] * count, "nodeids": list(range(count)), "featureids": [at % 5 for at in range(count)]}
    nodes |= {"truenodeids": list(range(1, count + 1)), "falsenodeids": list(range(2, count + 2))}
    nodes |= {"modes": ["BRANCH_LT"] * (count - 2) + ["LEAF"] * 2, "values": [0.5] * count}
    model = regressor(x, **STUMP | {f"nodes_{name}": nodes[name] for name in nodes} | {"target_nodeids": [98, 99]})
    assert_close(guarded_engine(model, Target.host(), WalkedForest).run({"x": x}), run_reference(model, {"x": x}), 0)


@targets
@pytest.mark.parametrize(("leaves", "kernel"), [(16, BitmaskForest), (1500, WalkedForest)])
def test_the_strategy_follows_the_trees_size_and_pickles_only_its_tables(target, leaves, kernel):
    rng = np.random.default_rng(6)
    x = random_rows(rng, 20)
    model = regressor(x, **random_forest(rng, [leaves], modes=["LEQ"]), n_targets=1)
    prepared = prepare(load_graph(model), target)
    assert type(prepared.steps[0].kernel) is kernel
    assert b"nodes_featureids" not in pickle.dumps(prepared)
    assert_close(Engine(pickle.loads(pickle.dumps(prepared))).run({"x": x}), run_reference(model, {"x": x}), 0)
