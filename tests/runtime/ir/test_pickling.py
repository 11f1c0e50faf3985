import itertools
import pickle

import numpy as np

from batchinfer.runtime import Dim, Engine, GraphBuilder
from batchinfer.runtime.ir import ABSENT, dims
from batchinfer.runtime.ir.pickling import FlatGraph


def test_a_graph_deeper_than_the_stack_comes_back_whole():
    build = GraphBuilder()
    x = build.input("x", np.float32, ["N"])
    build.op("Neg", x)  # no output needs it
    for _ in range(2000):
        x = build.op("Add", x, np.float32(1))
    graph = build.output("y", build.op("Clip", x, None, np.float32(2001)))
    found = pickle.loads(pickle.dumps(FlatGraph(graph)))
    assert str(found) == str(graph) and found.values.keys() == graph.values.keys()
    assert [node.op for node in found.inputs[0].consumers] == ["Neg", "Add"]
    assert found.nodes[-2].inputs[1] is ABSENT
    assert Engine.load(found).run({"x": np.float32([0, 5])})["y"].tolist() == [2000, 2001]


def test_a_new_process_names_no_size_as_the_graph_does(monkeypatch):
    build = GraphBuilder()
    pickled = pickle.dumps(FlatGraph(build.output("y", build.input("x", np.float32, [Dim.unknown()]))))
    monkeypatch.setattr(dims, "_serial", itertools.count())
    [size] = pickle.loads(pickled).inputs[0].shape
    assert int(str(Dim.unknown())[1:]) > int(str(size)[1:])
