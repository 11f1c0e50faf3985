"""The cases that ONNX publishes for each operator."""

import warnings
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from batchinfer.runtime import Engine, ModelError
from batchinfer.runtime.operators.define import OPERATORS

from ..harness import run_onnxruntime


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def plain(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) if np.isscalar(x) else x


def failure(case, run):
    """None if the case passes."""
    try:
        for inputs, expected in case.data_sets:
            outputs = run({info.name: plain(x) for info, x in zip(case.model.graph.input, inputs, strict=True)})
            Runner.assert_similar_outputs(list(map(plain, expected)), list(outputs.values()), case.rtol, case.atol)
    except Exception as error:
        return error
    return None


def test_every_case_that_onnx_runtime_passes(cases):
    failed = [case for case in cases if failure(case, lambda inputs, case=case: Engine.load(case.model).run(inputs))]
    ours_alone = [case for case in failed if not failure(case, partial(run_onnxruntime, case.model))]
    assert [case.name for case in ours_alone] == [] and len(cases) - len(failed) > 1600


def test_without_the_delegate_each_case_is_right_or_refused(cases):
    wrong, passed = {}, set()
    for case in cases:
        if "small_log_probability" in case.name and "expanded" in case.name:
            continue  # spelled out as log(sum(exp)), its own nodes lose what it expects
        error = failure(case, lambda inputs, case=case: Engine.load(case.model, delegate=False).run(inputs))
        if error is None:
            passed |= {node.op_type for node in case.model.graph.node}
        elif not isinstance(error, ModelError):
            wrong[case.name] = repr(error)[:200]
    assert not wrong, list(wrong)
    untried = {op for domain, op in OPERATORS if domain == ""} - passed
    assert untried == {"LayerNormalization", "Upsample"}  # their cases want the mean, and scales that vary
