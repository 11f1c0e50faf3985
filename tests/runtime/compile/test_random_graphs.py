"""Graphs that nobody designed: whatever the rewrites make of them must equal ONNX Runtime's result."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from batchinfer.runtime import Engine, load_graph

from ..harness import assert_close, run_onnxruntime

GRAPHS = int(os.environ.get("RANDOM_GRAPHS", "120"))


class RandomGraph:
    """Grown one node at a time, each on tensors whose shapes are already known."""

    def __init__(self, seed):
        self.rng, self.nodes, self.weights = np.random.default_rng(seed), [], []
        shape = tuple(int(self.pick([1, 2, 3, 6, 16, 30])) for _ in range(self.pick([2, 3, 4, 4])))
        self.shapes, self.first_shape = {"x": shape}, shape
        for _ in range(self.rng.integers(3, 14)):
            x = self.pick(list(self.shapes)[-3:])
            self.pick(self.growers())(x, self.shapes[x])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant(np.float32(self.rng.standard_normal(shape) / 2))

    def add(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [name := f"t{len(self.nodes)}"], **attributes))
        self.shapes[name] = tuple(load_graph(self.model([name], self.first_shape)).outputs[0].shape)
        return name

    def model(self, outputs, shape):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        ys = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", [x], ys, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def growers(self):
        return [self.unary, self.scaled, self.joined, self.product, self.moved, self.reduced, self.window] * 2 + [
            self.cut
        ]

    def unary(self, x, shape):
        op = self.pick(["Relu", "Tanh", "Sigmoid", "Gelu", "Neg", "Atan", "Softmax", "Identity", "HardSwish"])
        self.add(op, x, **({"axis": self.pick(range(len(shape)))} if op == "Softmax" else {}))

    def scaled(self, x, shape):
        sizes = [self.pick([1, size]) for size in shape[1:]][self.rng.integers(len(shape)) :]
        self.add(self.pick(["Add", "Mul", "Sub", "Max"]), *self.rng.permutation([x, self.weight(*sizes)]))

    def joined(self, x, shape):
        other = self.pick([name for name, each in self.shapes.items() if each == shape])
        op = self.pick(["Add", "Mul", "Concat"])
        self.add(op, x, other, **({"axis": self.pick(range(len(shape)))} if op == "Concat" else {}))

    def product(self, x, shape):
        if self.rng.random() < 0.3 and shape[-1] > 2:
            self.add("LayerNormalization", x, self.weight(shape[-1]), self.weight(shape[-1]), epsilon=0.1)
        elif self.rng.random() < 0.2 and len(shape) > 1:
            self.add(
                "MatMul", x, self.add("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
            )
        elif len(shape) > 1:
            self.add("MatMul", x, self.weight(shape[-1], self.pick([1, 5, 16, shape[-1]])))

    def moved(self, x, shape):
        if self.rng.random() < 0.7:
            self.add("Transpose", x, perm=self.rng.permutation(len(shape)).tolist())
        else:
            self.add("Reshape", x, self.constant(self.pick([[0, -1], [0, 1, -1], [-1, shape[-1]]])))

    def reduced(self, x, shape):
        axes = sorted({self.pick(range(len(shape))), self.pick(range(len(shape)))})
        keeps = int(len(shape) - len(axes) < 2 or self.rng.random() < 0.5)
        mean = self.add(self.pick(["ReduceMean", "ReduceMax"]), x, self.constant(axes), keepdims=keeps)
        if keeps:
            self.add("Sub", x, mean)

    def window(self, x, shape):
        if len(shape) in (3, 4):
            axes, taps, groups = len(shape) - 2, self.pick([1, 3]), self.pick([1, shape[1]])
            given = {
                "kernel_shape": [taps] * axes,
                "pads": [taps // 2] * 2 * axes,
                "strides": [self.pick([1, 2])] * axes,
            }
            op, width = self.pick(["Conv", "Conv", "MaxPool", "AveragePool"]), groups * self.pick([1, 1, 16])
            operands = (
                [self.weight(width, shape[1] // groups, *[taps] * axes), self.weight(width)] if op == "Conv" else []
            )
            self.add(op, x, *operands, **given | ({"group": groups} if operands else {}))

    def cut(self, x, shape):
        axis = self.pick(range(len(shape)))
        if self.rng.random() < 0.3 and len(shape) > 2:
            self.add("Gather", x, self.constant(0), axis=axis)
        elif self.rng.random() < 0.5:
            self.add("Slice", x, *map(self.constant, ([0], [self.pick([1, 99])], [axis], [self.pick([1, 2])])))
        else:
            self.add("Pad", x, self.constant([1, 2]), "", self.constant([axis]))


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_graph_matches_onnx_runtime(seed):
    random = RandomGraph(seed)
    names = list(random.shapes)[1:] or [random.add("Neg", "x")]
    declared = [size if random.rng.random() < 0.6 else f"size{at}" for at, size in enumerate(random.first_shape)]
    model = random.model(list(dict.fromkeys([names[-1], random.pick(names)])), declared)
    inputs = {"x": np.float32(random.rng.standard_normal(random.first_shape))}
    engine = Engine.load(model, threads=1 + seed % 2)
    assert not engine.model.crashes
    assert_close(engine.run(inputs), run_onnxruntime(model, inputs), 2e-4)
