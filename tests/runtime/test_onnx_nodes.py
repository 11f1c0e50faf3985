"""Our own kernels and references, against the cases that ONNX publishes for each operator."""

import warnings

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

from batchinfer.runtime import Engine, ModelError
from batchinfer.runtime.operators.define import OPERATORS


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def mismatch(case):
    """None if the case passes."""
    engine = Engine.load(case.model, delegate=False)
    for inputs, expected in case.data_sets:
        outputs = engine.run({value.name: x for value, x in zip(engine.inputs, inputs, strict=True)})
        for actual, wanted in zip(outputs.values(), expected, strict=True):
            if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
                return f"{actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
            rtol = max(case.rtol, 4e-3) if wanted.dtype == np.float16 else case.rtol
            close = (
                np.allclose(actual, wanted, rtol, max(case.atol, 1e-6), True)
                if wanted.dtype.kind == "f"
                else (actual == wanted).all()
            )
            if not close:
                return "wrong values"
    return None


def test_each_case_gives_the_right_answer_or_is_refused(cases):
    wrong, passed = {}, set()
    for case in cases:
        if not all(isinstance(x, np.ndarray | np.generic) for x in (*case.data_sets[0][0], *case.data_sets[0][1])):
            continue
        try:
            problem = mismatch(case)
        except ModelError:
            continue
        except Exception as error:
            problem = repr(error)
        if problem:
            wrong[case.name] = problem
        else:
            passed |= {node.op_type for node in case.model.graph.node}
    assert wrong == {}
    assert {op for domain, op in OPERATORS if domain == ""} - passed == {
        "LayerNormalization"
    }  # its cases want the mean
