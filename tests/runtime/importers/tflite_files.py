"""Writes small TFLite files, and runs any on LiteRT's reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "int16": 7, "int8": 9}


class File:
    """Tensors are known by their numbers. Activations are all of one type, each with a scale of its own."""

    def __init__(self, dtype, seed=0):
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def tensor(self, dtype, shape=(), grid=None, axis=0, buffer=0):
        quantization = grid and schema.QuantizationParametersT(
            scale=np.float32(np.ravel(grid[0])), zeroPoint=[grid[1]] * np.size(grid[0]), quantizedDimension=axis
        )
        kind, name = TYPES[np.dtype(dtype).name], f"t{len(self.graph.tensors)}"
        self.graph.tensors.append(
            schema.TensorT(shape=list(shape), type=kind, buffer=buffer, name=name, quantization=quantization)
        )
        return len(self.graph.tensors) - 1

    def activation(self, shape=(), scale=0.05, grid=None):
        if self.dtype.kind == "f":
            return self.tensor(self.dtype, shape)
        lowest = np.iinfo(self.dtype).min
        scale, above_lowest = grid or (scale * self.rng.uniform(0.7, 1.4), self.rng.integers(100, 156))
        return self.tensor(self.dtype, shape, (scale, lowest + int(above_lowest)))

    def input(self, *shape, grid=None):
        self.graph.inputs.append(self.activation(shape, grid=grid))
        return self.graph.inputs[-1]

    def constant(self, array, grid=None, axis=0):
        array = np.int32(array) if isinstance(array, int | list) else array
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return self.tensor(array.dtype, array.shape, grid, axis, len(self.model.buffers) - 1)

    def weights(self, x, *shape, axis=0, hybrid=False, per_channel=True):
        """A weight and a bias for the input x."""
        width = shape[axis]
        scales = self.rng.uniform(0.001, 0.002, width if per_channel and self.dtype != np.uint8 else 1)
        integers, bias = self.rng.integers(-127, 128, shape), self.rng.integers(-3000, 3000, width)
        if self.dtype.kind == "f" and not hybrid:
            return self.constant(np.float32(integers / 500)), self.constant(np.float32(bias / 3000))
        dtype, zero_point = (np.uint8, 128) if self.dtype == np.uint8 else (np.int8, 0)
        weight = self.constant((integers + zero_point).astype(dtype), (scales, zero_point), axis)
        if hybrid:
            return weight, self.constant(np.float32(bias / 3000))
        return weight, self.constant(np.int32(bias), (scales * self.graph.tensors[x].quantization.scale, 0))

    def op(self, name, *inputs, to=None, like=None, options=None, **fields):
        """Its outputs become the model's. `like` is a tensor whose quantization the output shares."""
        outputs = np.ravel(self.activation() if to is None else to).tolist()
        for output in outputs if like is not None else ():
            self.graph.tensors[output].quantization = self.graph.tensors[like].quantization
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        operator = schema.OperatorT(opcodeIndex=len(self.graph.operators), inputs=list(inputs), outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs[0]

    def __bytes__(self):
        return packed(self.model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def repaired(data):
    """LiteRT refuses a vector whose quantized_dimension is not 0."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return packed(model)


def run_litert(data, inputs):
    """The outputs for a batch, which it takes in pieces of the size that the file has."""
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    details, results = interpreter.get_input_details(), []
    rows = details[0]["shape"][0]
    for first in range(0, len(inputs[details[0]["name"]]), rows):
        for x in details:
            interpreter.set_tensor(x["index"], inputs[x["name"]][first : first + rows])
        interpreter.invoke()
        results.append({y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()})
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
