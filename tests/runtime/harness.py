"""Small graphs from text, ONNX Runtime as the oracle, and a runner that catches stray reads and writes."""

import ctypes
import mmap
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from batchinfer.runtime import Engine, Kernel, Target, load_graph, prepare
from batchinfer.runtime.backends.cpu.kernels.tuned import TunedKernel
from batchinfer.runtime.backends.reference import Reference

targets = pytest.mark.parametrize("target", Target.available(), ids=str)
GUARD = 0xFF  # as a float it is NaN, so a stray read spoils the result


def model_from(text, opset=20, **weights):
    """A model from ONNX's text syntax. Keywords become initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def floats(*shape, seed=0, scale=1.0):
    return scale * np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_close(actual, expected, tolerance=1e-5):
    """Each output's type and shape are as expected, and its values are, relative to the largest."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.kind == "f":
            largest = np.abs(array[np.isfinite(array)]).max(initial=0)
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=tolerance * largest, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], array, strict=True)


def ops_of(model, **options):
    return [step.op for step in prepare(load_graph(model), **options).steps]


def run_reference(graph, inputs):
    """Every node on its NumPy reference, with no rewrites."""
    graph = load_graph(graph)
    known = {value: inputs[value.name] for value in graph.inputs}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            results = Reference(node, Target.host()).compute([known.get(x, x.constant) for x in node.inputs])
            known |= {y: np.asarray(result, y.dtype) for y, result in zip(node.outputs, results, strict=False)}
    return {value.name: known.get(value, value.constant) for value in graph.outputs}


class Fenced:
    """A copy of an array with guard bytes before it, and right after it a page that cannot be touched."""

    def __init__(self, array):
        size = (array.nbytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
        memory[:] = GUARD
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
        self.guard = memory[: size - array.nbytes]
        self.array = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
        self.array[...] = array


class Guarded(Kernel):
    def __init__(self, kernel):
        self.kernel, self.keeps_images_apart = kernel, kernel.keeps_images_apart
        self.operator, self.keywords = kernel.operator, kernel.keywords

    def reshape(self, call):
        self.kernel.reshape(call)

    def run(self, call):
        inputs = [Fenced(x) if isinstance(x, np.ndarray) and not x.dtype.hasobject else None for x in call.inputs]
        outputs = [Fenced(np.full(y.nbytes, GUARD, np.uint8).view(y.dtype).reshape(y.shape)) for y in call.outputs]
        workspace = Fenced(np.full(call.workspace_bytes, GUARD, np.uint8))
        arrays = [fenced.array if fenced else x for fenced, x in zip(inputs, call.inputs, strict=True)]
        scratch = SimpleNamespace(buffer=workspace.array)
        self.kernel.run(replace(call, inputs=arrays, outputs=[y.array for y in outputs], workspace=scratch))
        assert all((each.guard == GUARD).all() for each in [*filter(None, inputs), *outputs, workspace])
        assert all(x.array.tobytes() == given.tobytes() for x, given in zip(inputs, call.inputs, strict=True) if x)
        for output, fenced in zip(call.outputs, outputs, strict=True):
            output[...] = fenced.array


def guarded_engine(graph, target, kernel=None, threads=1, **options):
    """An engine with no delegate, whose tuned kernels run between guards. `kernel` must be among those chosen."""
    model = prepare(load_graph(graph), target, delegate=False, **options)
    chosen = [type(step.kernel) for step in model.steps]
    assert kernel is None or kernel in chosen, chosen
    for step in model.steps:
        if isinstance(step.kernel, TunedKernel):
            step.kernel = Guarded(step.kernel)
    return Engine(model, threads)


def run_guarded(graph, inputs, target, kernel=None):
    return guarded_engine(graph, target, kernel).run(inputs)
