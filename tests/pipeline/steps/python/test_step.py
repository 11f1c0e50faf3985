import shutil
import sys
from types import ModuleType

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.steps import OwnFiles
from batchinfer.pipeline.steps.step import UserCodeError
from batchinfer.pipeline.storage import Location

ROWS = {"id": [1, 2, 3], "x": [1.0, None, 3.0]}
STEPS = """
import pyarrow.compute as pc

def shift(batch, by=0):
    from own_helper import FACTOR
    return batch.append_column("shifted", pc.add(batch["x"], by * FACTOR))

class Count:
    def __init__(self, start):
        self.calls = start

    def __call__(self, batch):
        self.calls += 1
        return {"call": [self.calls] * len(batch)}
"""


@pytest.fixture
def double(bench):
    """A model step that doubles a column."""
    (bench.folder / "own_steps.py").write_text(STEPS)
    (bench.folder / "own_helper.py").write_text("FACTOR = 1")
    path = bench.save("g (float[N] x) => (float[N] y) { y = Mul(x, two) }", two=np.float32(2))
    return lambda source, result: {"path": path, "inputs": {"x": source}, "outputs": {result: "y"}}


def test_models_run_in_a_chain_or_side_by_side(bench, double):
    rows = ROWS | {"z": [5.0, 6.0, None]}
    scored = bench.score(rows, double("x", "a"), double("a", "b"), double("z", "c"), keep=["id"])
    assert scored.table.to_pylist() == [{"id": 1, "a": 2, "b": 4, "c": 10}]
    assert [reason[:3] for reason in scored.errors.values()] == ["'x'", "'z'"]
    assert list(scored.errors) == [1, 2]
    assert bench.bind(rows, double("x", "a"), double("a", "b")).columns == ["x"]


def test_python_steps_stand_before_and_after_a_model(bench, double):
    def high(batch):
        return pa.table({"high": pc.greater(batch["a"], 25)})

    steps = {"python": "own_steps:shift", "by": 10}, double("shifted", "a"), {"python": high}
    scored = bench.score(ROWS, *steps, keep=["id"])
    assert scored.table.to_pydict() == {"id": [1, 3], "shifted": [11, 13], "a": [22, 26], "high": [False, True]}
    assert list(scored.errors) == [1]


def test_a_step_can_replace_a_column(bench, double):
    def fill(batch):
        return {"x": batch["x"].fill_null(0)}

    assert bench.score(ROWS, {"python": fill}, double("x", "a"), keep=None).table.to_pydict() == {
        "id": [1, 2, 3],
        "x": [1, 0, 3],
        "a": [2, 0, 6],
    }


def test_a_class_is_instantiated_once(bench, double):
    scorer = bench.open(ROWS, {"python": "own_steps:Count", "start": 5})
    assert [scorer.score(pa.table(ROWS)).table["call"][0].as_py() for _ in range(2)] == [6, 7]


def test_a_steps_exception_is_left_for_bisection(bench):
    with pytest.raises(UserCodeError, match="division by zero"):
        bench.score(ROWS, {"python": lambda batch: 1 / 0})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        pytest.param({"python": lambda batch: batch[1:]}, "returned 2 rows for 3", id="drops-a-row"),
        pytest.param({"python": lambda batch: None}, "must return an Arrow batch", id="returns-nothing"),
        pytest.param({"python": "own_steps:nothing"}, "no attribute 'nothing'", id="no-such-function"),
        pytest.param({"python": "no_such_module:f"}, "No module named", id="no-such-module"),
        pytest.param({"python": "own_steps.py"}, "module:name", id="a-file"),
        pytest.param({"python": "own_steps:shift", "byy": 1}, "'byy'", id="misspelt-argument"),
    ],
)
def test_bad_steps_are_named(bench, double, step, message):
    with pytest.raises(SpecError, match=message):
        bench.score(ROWS, step)


def differences(before, after):
    return [part for part in before | after if before.get(part) != after.get(part)]


def test_the_fingerprint_says_what_changed(bench, double):
    def fingerprint(by=1, source="x", keep=("id",)):
        return bench.bind(ROWS, double(source, "a"), {"python": "own_steps:shift", "by": by}, keep=keep).fingerprint

    before = fingerprint()
    assert differences(before, fingerprint()) == []
    assert differences(before, fingerprint(by=2)) == ["step 2 arguments"]
    assert differences(before, fingerprint(source="id")) == ["step 1 inputs"]
    assert differences(before, fingerprint(keep=["x"])) == ["kept columns"]
    (bench.folder / "own_helper.py").write_text("FACTOR = 2")
    bench.save("g (float[N] x) => (float[N] y) { y = Mul(x, two) }", two=np.float32(3))
    assert differences(before, fingerprint()) == ["step 1 model", "step 2 code"]


def test_edited_code_is_what_runs(bench, double, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert bench.values(ROWS, {"python": "own_steps:shift", "by": 1})[0] == 2
    (bench.folder / "own_helper.py").write_text("FACTOR = 5")
    assert bench.values(ROWS, {"python": "own_steps:shift", "by": 1})[0] == 6


def test_the_fingerprint_covers_what_a_function_closes_over(bench):
    def fingerprint(weights):
        return bench.bind(ROWS, {"python": lambda batch: {"w": weights}}).fingerprint

    assert fingerprint(np.arange(3)) == fingerprint(np.arange(3)) != fingerprint(np.ones(3))


def fingerprint_of_cell(bench, source):
    exec(source, cell := {"__name__": "__main__"})
    step, nowhere = {"python": cell["step"], **cell.get("arguments", {})}, Location.parse("/nowhere")
    chain = bench.bind(ROWS, step, own=OwnFiles(nowhere, nowhere, []))
    return chain.fingerprint | {name: watch.record for name, watch in chain.watches.items()}


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("def scale(x): return x * {}\ndef step(b): return [scale(x) for x in b]", id="in-a-comprehension"),
        pytest.param("LIMIT = {}\ndef step(b): return sorted(b, key=lambda x: x > LIMIT)", id="in-a-lambda"),
        pytest.param("class step:\n @staticmethod\n def scale(x): return x * {}", id="static-method"),
        pytest.param("class step:\n @classmethod\n def _scale(cls, x): return x * {}", id="private-class-method"),
        pytest.param("class step:\n _scale = {}\n def __call__(self, x): return x * self._scale", id="private-data"),
        pytest.param("class step:\n @property\n def scale(self): return {}", id="property"),
        pytest.param("import functools as f\nclass step:\n @f.cached_property\n def k(self): return {}", id="cached"),
        pytest.param("class Base:\n def __call__(self, b): return {}\nclass step(Base): pass", id="inherited"),
    ],
)
def test_the_fingerprint_covers_all_of_a_notebooks_code(bench, source):
    before, again, edited = (fingerprint_of_cell(bench, source.format(number)) for number in (2, 2, 3))
    assert before == again and differences(before, edited) == ["code that it uses"]


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("import own_scaling\ndef step(b): return own_scaling.scale(b)", id="module"),
        pytest.param("from own_scaling import scale\ndef step(b): return scale(b)", id="function"),
        pytest.param("def step(b):\n from own_scaling import scale", id="imported-as-it-runs"),
        pytest.param("import own_scaling\ndef step(b, f): pass\narguments = {'f': own_scaling.scale}", id="argument"),
    ],
)
def test_the_fingerprint_covers_the_modules_that_a_notebooks_step_uses(bench, monkeypatch, source):
    monkeypatch.setitem(sys.modules, "own_scaling", module := ModuleType("own_scaling"))
    exec(code := "def scale(x): return 2 * x", vars(module))
    (bench.folder / "own_scaling.py").write_text(code)
    before = fingerprint_of_cell(bench, source)
    assert before == fingerprint_of_cell(bench, source)
    (bench.folder / "own_scaling.py").write_text(code.replace("2", "3"))
    assert differences(before, fingerprint_of_cell(bench, source)) == ["code that it uses"]


def test_the_fingerprint_covers_external_data_but_not_where_files_lie(bench):
    model = onnx.load(bench.save("g (float[N,2] x) => (float[N,2] y) { y = Mul(x, w) }", w=np.float32([1, 2])))
    (bench.folder / "a").mkdir()
    onnx.save(model, bench.folder / "a/m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    shutil.copytree(bench.folder / "a", bench.folder / "b")

    def fingerprint(path):
        return bench.bind({"x": [[1.0, 2.0]]}, {"path": path}).fingerprint

    before = fingerprint(f"{bench.folder}/a/m.onnx")
    assert before == fingerprint(f"file://{bench.folder}/b/m.onnx")
    (bench.folder / "b/weights").write_bytes(np.float32([1, 3]).tobytes())
    assert differences(before, fingerprint(f"{bench.folder}/b/m.onnx")) == ["model"]


def test_a_step_that_reorders_its_rows_is_refused(bench):
    with pytest.raises(SpecError, match="another order, as 'id' shows"):
        bench.score({"id": range(9)}, {"python": lambda batch: batch.sort_by([("id", "descending")])})
