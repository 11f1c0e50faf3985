"""A new back end is one class, and gets the nodes that are cheapest on it."""

import itertools

import numpy as np
import pytest

from batchinfer.runtime import TUNED, Engine, GraphBuilder, Kernel, Node, Target, load_graph, register, unregister
from batchinfer.runtime.backends import Backend, Request, backends
from batchinfer.runtime.backends.define import backend
from batchinfer.runtime.compile.partition import partition

from ..encoders import batch, encoder
from ..harness import assert_close, floats, model_from, ops_of, run_onnxruntime, run_reference


class ToyKernel(Kernel):
    score = classmethod(lambda *_: TUNED)

    def run(self, call):
        region = self.keywords["region"]
        inputs = {x.name: data for x, data in zip(region.inputs, call.inputs, strict=True)}
        call.outputs = [np.array(y) for y in run_reference(region, inputs).values()]


@pytest.fixture
def toy():
    """A back end on which the operators in `free` cost nothing."""

    @backend
    class Toy(Backend):
        free, toll, regions = (), 0, []

        def cost(self, node):
            return 0 if node.op in self.free else None

        def hand_over(self, value):
            return self.toll

        def lower(self, region):
            self.regions.append([node.op for node in region.nodes])
            Node("Toy", region.inputs, region.outputs, {"region": region.copy()})
            return region

    register("Toy")(ToyKernel)
    yield Toy
    unregister(ToyKernel)
    backends().remove(Toy)


@pytest.mark.skipif(not Target.host().is_tuned, reason="the delegate would get the products")
@pytest.mark.parametrize(
    ("toll", "ops"), [(0, ["Toy", "Delegate", "Toy", "Softmax"]), (1e9, ["Dense", "Delegate", "Dense", "Softmax"])]
)
def test_a_new_back_end_gets_what_repays_its_hand_overs(toy, toll, ops):
    toy.free, toy.toll, x = ("MatMul", "Relu"), toll, {"x": floats(3, 400)}
    body = "a = MatMul(x, w) b = Relu(a) c = Atan(b) d = MatMul(c, w) y = Softmax(d)"
    model = model_from(f"g (float[n, 400] x) => (float[n, 400] y) {{ {body} }}", w=floats(400, 400, scale=0.05))
    assert ops_of(model) == ops
    assert toy.regions == ([] if toll else [["MatMul", "Relu"], ["MatMul"]])
    assert_close(Engine.load(model).run(x), run_onnxruntime(model, x))


def test_a_back_end_sees_what_was_recognised(toy):
    toy.free, model, inputs = ("FusedAttention",), encoder(), batch(5, 2)
    engine = Engine.load(model)
    assert toy.regions and all(region == ["FusedAttention"] for region in toy.regions)
    assert_close(engine.run(inputs), run_onnxruntime(model, inputs))


def test_a_node_that_a_users_kernel_has_won_is_not_offered(toy):
    toy.free = ("Relu",)
    mine = register("Relu")(type("Mine", (Kernel,), {"score": classmethod(lambda *_: TUNED + 1)}))
    try:
        assert ops_of(model_from("g (float[n] x) => (float[n] y) { y = Relu(x) }")) == ["Relu"]
    finally:
        unregister(mine)


@pytest.mark.parametrize("seed", range(30))
def test_no_other_partition_costs_less(seed):
    rng, build = np.random.default_rng(seed), GraphBuilder()
    values = [build.input("x", np.float32, [1])]
    for _ in range(8):
        values.append(build.op("Add", values[-1], values[rng.integers(len(values))]))
    graph = load_graph(build.output("y", values[-1])).copy()
    nodes, toll = graph.nodes, int(rng.integers(1, 6))
    prices = {node: (int(rng.choice([1, 5, 200])), int(rng.integers(1, 12))) for node in nodes}
    prices = {node: (here if here > 5 else min(here, there), there) for node, (here, there) in prices.items()}

    class Here(Backend):
        in_arena = True

        def cost(self, node):
            return prices[node][0]

    class There(Backend):
        def cost(self, node):
            return prices[node][1]

        def hand_over(self, value):
            return toll

    def total(moved):
        edges = ((x.producer, node) for node in nodes for x in node.inputs if x.producer)
        return sum(prices[n][n in moved] for n in nodes) + toll * sum((a in moved) != (b in moved) for a, b in edges)

    request = Request(Target.host(), "cpu", delegate=True, optimize=True)
    regions = partition(graph, [Here(graph, request), There(graph, request)])
    subsets = (set(some) for size in range(len(nodes) + 1) for some in itertools.combinations(nodes, size))
    assert total({node for _, region in regions for node in region}) == min(map(total, subsets))
