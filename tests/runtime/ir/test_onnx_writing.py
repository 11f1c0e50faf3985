import numpy as np
import pytest
from onnx import AttributeProto, defs, helper, numpy_helper

from batchinfer.runtime import Node, Value
from batchinfer.runtime.ir.onnx_writing import write_node, write_tensor

AS_IMPORTED = {
    AttributeProto.INT: [3],
    AttributeProto.INTS: [np.int64([1, -2]), np.int64([])],
    AttributeProto.FLOAT: [2.0],
    AttributeProto.FLOATS: [np.float32([1, 0.5]), np.float32([])],
    AttributeProto.STRING: ["", "é"],
    AttributeProto.STRINGS: [["a", "\0"]],
    AttributeProto.TENSOR: [np.float32([1]), np.int64([1, 2])],
    AttributeProto.GRAPH: [helper.make_graph([], "g", [], [])],
    AttributeProto.TYPE_PROTO: [helper.make_tensor_type_proto(1, [2])],
}


def test_every_attribute_of_every_operator_is_written_as_onnx_writes_it():
    schemas = [schema for schema in defs.get_all_schemas_with_history() if schema.name != "Constant"]
    kinds = {(each.name, name, int(kind.type)) for each in schemas for name, kind in each.attributes.items()}
    for op, name, kind in kinds:
        for given in AS_IMPORTED[kind]:
            plain = given.tolist() if isinstance(given, np.ndarray) else given
            theirs = numpy_helper.from_array(given, "") if kind == AttributeProto.TENSOR else plain
            [ours] = write_node(Node(op, [], [Value()], {name: given})).attribute
            if ours.HasField("t"):
                ours.t.ClearField("name")
            assert ours == helper.make_attribute(name, theirs, attr_type=kind), (op, name)


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u8", "?", object])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_a_tensor_reads_back(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape[::-1]).T
    array = array.astype(str).astype(object) if dtype is object else array.astype(dtype)
    found = numpy_helper.to_array(write_tensor(array))
    assert found.dtype == array.dtype and np.array_equal(found, array)
