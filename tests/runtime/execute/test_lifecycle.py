"""Pre-process, run, post-process."""

import numpy as np
import pytest

from batchinfer.runtime import TUNED, Engine, Kernel, RunError, register, unregister
from batchinfer.runtime.execute import executor
from batchinfer.runtime.execute.memory import Workspace

from ..harness import floats, model_from

NEGATE = model_from("g (float[n, 3] x) => (float[n, 3] y) { [negate] y = Neg(x) }")


@pytest.fixture
def spy():
    """A kernel for Neg that records each hook. Tests adjust it before they load a model."""

    @register("Neg")
    class Spy(Kernel):
        events = []  # noqa: RUF012
        workspace_bytes = 0

        @classmethod
        def score(cls, node, target):
            return TUNED + 1

        def init(self, threads):
            self.events.append("init")

        def infer(self, inputs):
            self.events.append("infer")
            return super().infer(inputs)

        def reshape(self, call):
            self.events.append("reshape")
            call.workspace_bytes = self.workspace_bytes

        def run(self, call):
            self.events.append("run")
            if np.isnan(call.inputs[0]).any():
                raise ValueError("not a number")
            type(self).seen = call.inputs[0], call.outputs[0], call.workspace.buffer
            np.negative(call.inputs[0], call.outputs[0])

        def release(self):
            self.events.append("release")

    yield Spy
    unregister(Spy)


def test_hooks_run_in_order_and_each_operator_is_prepared_once(spy):
    with Engine.load(NEGATE) as engine:
        engine.run({"x": floats(2, 3)})
        engine.run({"x": floats(2, 3)})
    assert spy.events == ["init", "infer", "reshape", "run", "run", "release"]


def test_a_failure_names_node_kernel_and_shapes_and_leaves_the_engine_usable(spy):
    engine = Engine.load(model_from("g (float[n, 3] x) => (float[n, 3] y) { [first] h = Neg(x) y = Neg(h) }"))
    with pytest.raises(RunError, match=r"'first'.*Spy.*\[2, 3\].*not a number"):
        engine.run({"x": np.full((2, 3), np.nan, np.float32)})
    assert spy.events.count("run") == 1
    with pytest.raises(RunError, match="until a run has succeeded"):
        engine.output(0)
    np.testing.assert_array_equal(engine.run({"x": floats(2, 3)})["y"], floats(2, 3))


def test_only_a_new_shape_is_inferred_and_resized(spy):
    engine = Engine.load(NEGATE)
    for rows in (2, 5000, 2, 5000, 3):
        engine.run({"x": floats(rows, 3)})
    assert spy.events.count("infer") == spy.events.count("reshape") == 3


def test_the_cache_of_plans_is_bounded(spy, monkeypatch):
    monkeypatch.setattr(executor, "PLANS_CACHED", 4)
    engine = Engine.load(NEGATE)
    for rows in (*range(1, 7), 6, 1):
        engine.run({"x": floats(rows, 3)})
    assert spy.events.count("reshape") == 7


def test_shapes_that_depend_on_values_are_found_in_every_run():
    text = "g (float[4] x) => (float[1, k] y) { h = Relu(x) at = NonZero(h) f = Cast<to = 1>(at) y = Neg(f) }"
    engine = Engine.load(model_from(text), delegate=False)
    for x in ([0, 1, 0, 1], [1, 1, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]):
        np.testing.assert_array_equal(engine.run({"x": np.float32(x)})["y"], -np.float32(np.nonzero(x)))


def test_memory_is_reused_once_the_last_reader_has_run(spy):
    body = " ".join(f"h{i + 1} = Neg(h{i})" for i in range(10))
    engine = Engine.load(model_from(f"g (float[n] h0) => (float[n] h10) {{ {body} }}"))
    x = floats(1024)
    np.testing.assert_array_equal(engine.run({"h0": x})["h10"], x)
    assert engine.arena_bytes == 2 * x.nbytes


def test_a_tensor_read_twice_by_one_node_is_released_once(spy):
    text = (
        "g (float[n] x) => (float[n] y) { a = Neg(x) b = Concat<axis = 0>(a, a) c = Neg(b) y = Concat<axis = 0>(c, a) }"
    )
    x = floats(64)
    np.testing.assert_array_equal(Engine.load(model_from(text)).run({"x": x})["y"], np.concatenate([x, x, -x]))


def test_inputs_and_constants_cannot_be_written():
    engine, writable = Engine.load(model_from("g (int64[n] x) => (int64[n] y) { y = Add(x, w) }", w=np.arange(3))), []
    engine.before_node = lambda name, inputs, outputs: writable.extend(x.flags.writeable for x in inputs)
    x = np.arange(3)
    engine.run({"x": x})
    assert writable == [False, False] and x.flags.writeable


def test_an_empty_output_skips_only_the_run(spy):
    engine, seen = Engine.load(NEGATE), []
    engine.after_node = lambda name, inputs, outputs: seen.append(outputs[0].shape)
    assert engine.run({"x": floats(0, 3)})["y"].shape == (0, 3)
    assert spy.events == ["init", "infer", "reshape"] and seen == [(0, 3)]


def test_an_invalid_shape_is_an_error_even_when_empty():
    engine = Engine.load(model_from("g (float[n, 3] x) => (float[n, k] y) { y = Reshape(x, to) }", to=[0, -1]))
    with pytest.raises(RunError, match="multiply to 0"):
        engine.run({"x": floats(0, 3)})


def test_a_float16_kernel_retypes_its_output_but_not_the_callers(spy):
    spy.float16 = True
    text = "g (float[n] x) => (float[n] y) { a = Neg(x) b = Neg(a) y = Sqrt(b) }"
    engine, x = Engine.load(model_from(text), keep=["a"]), np.float32([0.1, 3])
    y, narrowed = engine.run({"x": x})["y"], x.astype(np.float16).astype(np.float32)
    assert spy.seen[0].dtype == spy.seen[1].dtype == np.float16
    np.testing.assert_array_equal(y, np.sqrt(narrowed), strict=True)
    np.testing.assert_array_equal(engine.tensor("a"), -narrowed, strict=True)


@pytest.mark.parametrize("owns", [False, True], ids=["borrowed", "owned"])
def test_a_kernel_gets_the_workspace_that_it_declares(spy, owns):
    spy.workspace_bytes, spy.owns_workspace = 1000, owns
    engine = Engine.load(NEGATE)
    engine.run({"x": floats(2, 3)})
    assert spy.seen[2].size == 1000
    assert engine.scratch_bytes == (0 if owns else 1000)


def test_releasing_a_workspace_is_idempotent_and_spares_the_lender():
    shared, own = Workspace(), Workspace()
    borrowed = Workspace(shared)
    for workspace in (borrowed, own):
        workspace.reserve(128, "a kernel")
        workspace.release()
        workspace.release()
    assert (shared.buffer.size, own.buffer.size) == (128, 0)


def test_failing_to_allocate_names_the_size_and_the_kernel(spy):
    spy.workspace_bytes = 1 << 60
    with pytest.raises(RunError, match=f"{1 << 60:,} bytes .* Spy"):
        Engine.load(NEGATE).run({"x": floats(2, 3)})


def test_callbacks_see_each_node_before_and_after():
    engine, seen, x = Engine.load(NEGATE), [], floats(2, 3)
    engine.before_node = lambda name, inputs, outputs: seen.append((name, inputs[0].copy(), outputs[0].shape))
    engine.after_node = lambda name, inputs, outputs: seen.append((name, outputs[0].copy()))
    engine.run({"x": x})
    np.testing.assert_equal(seen, [("negate", x, (2, 3)), ("negate", -x)])
