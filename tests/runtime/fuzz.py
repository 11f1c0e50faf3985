"""Mutate our own models, and load and run each: python -m tests.runtime.fuzz FIRST_SEED LAST_SEED.

Any outcome but a result, a ModelError or a RunError ends the process, and so does a rewrite that crashes. Memory and
time are capped.
"""

import resource
import signal
import sys

import numpy as np
import onnx

from batchinfer.runtime import Engine, ModelError, RunError

from .backends.cpu.test_images import NETWORKS, network
from .compile.test_quantized import DYNAMIC, ROWS
from .encoders import batch, encoder
from .harness import floats
from .test_engine import INPUTS, MLP

NUMBERS = [0, 1, -1, 2, 3, 7, -5, 1000, 2**31, -(2**31), 2**62]
EXTRAS = {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "scales": np.float32([1, 1, 2, 1.5]), "far": [99], "last": [-1], "two": [2]}
CASES = [
    (MLP, INPUTS),
    (DYNAMIC, {"x": ROWS}),
    (encoder("dynamo", "first-token"), batch(9, 3)),
    *((network(body, **EXTRAS), {"x": floats(2, 3, 9, 9)}) for body, _ in NETWORKS.values()),
]


def mutated(original, rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    model = onnx.ModelProto.FromString(original.SerializeToString())
    node, other, tensor = pick(model.graph.node), pick(model.graph.node), pick(model.graph.initializer)
    match rng.integers(9):
        case 0:
            return model.SerializeToString()[: rng.integers(model.ByteSize())]
        case 1:
            data = bytearray(model.SerializeToString())
            data[rng.integers(min(len(data), 600))] = rng.integers(256)
            return bytes(data)
        case 2:
            node.input[rng.integers(len(node.input))] = pick([*other.output, tensor.name, ""])
        case 3:
            node.op_type = other.op_type
        case 4:
            del node.input[-1]
        case 5:
            name = pick(["axis", "group", "keepdims", "to", "strides", "pads", "dilations", "kernel_shape", "perm"])
            values = [pick(NUMBERS) for _ in range(pick([1, 2, 2, 4]))]
            kept = [attribute for attribute in node.attribute if attribute.name != name]
            node.ClearField("attribute")
            node.attribute.extend([*kept, onnx.helper.make_attribute(name, pick([values, values[0]]))])
        case 6:
            tensor.dims[:] = pick([tensor.dims[::-1], [pick(NUMBERS)], [*tensor.dims, 1]])
        case 7:
            array = onnx.numpy_helper.to_array(tensor).copy()
            array.flat[rng.integers(array.size)] = np.int64(pick(NUMBERS)).astype(array.dtype)
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(array.astype(pick([array.dtype] * 3 + ["i4", "f8"])), tensor.name)
            )
        case _:
            pick(model.graph.input[0].type.tensor_type.shape.dim).dim_value = pick(NUMBERS)
    return model.SerializeToString()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, flush=True)
        signal.alarm(60)
        original, inputs = CASES[seed % len(CASES)]
        try:
            engine = Engine.load(mutated(original, np.random.default_rng(seed)), delegate=seed % 3 == 0)
            assert not engine.model.crashes
            engine.run(inputs)
        except (ModelError, RunError) as error:
            assert "crashed at" not in str(error)
