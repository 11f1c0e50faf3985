"""A job's steps and plugins leave nothing behind for the next job in the process."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.runtime import unregister

ROWS = {"x": [1.0, 2.0]}
KERNEL = """
from batchinfer.runtime import TUNED, Kernel, register

@register("Neg")
class Marking(Kernel):
    score = classmethod(lambda cls, node, target: 2 * TUNED)

    def run(self, call):
        call.outputs[0][...] = {mark}
"""
OPERATOR = """
from batchinfer.runtime import Value, reference

@reference("Shift", lambda x: Value(x.dtype, x.shape), domain="mine")
def shift(x):
    import late_amount
    return x + late_amount.AMOUNT
"""


@pytest.fixture
def write(bench):
    """Writes modules, and checks afterwards that no path was left behind."""
    bench.save("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    path, written = list(sys.path), set()

    def write(folder=bench.folder, **sources):
        for name, source in sources.items():
            (file := folder / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
            written.add(name.partition("/")[0])

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in written]:
        del sys.modules[name]
    assert sys.path == path


def first(bench, *steps, **model):
    """Unproven, so that a kernel's mark shows."""
    return bench.open(ROWS, *steps, **model).score(ROWS).table.columns[-1][0].as_py()


def test_a_kernel_serves_only_the_jobs_that_name_it(bench, write):
    write(seven=KERNEL.format(mark=7), eight=KERNEL.format(mark=8))
    plugins = ["seven", [], "eight", "seven", []]
    assert [first(bench, plugins=each) for each in plugins] == [7, -1, 8, 7, -1]
    bound = [bench.bind(ROWS, plugins=each) for each in plugins]
    with ThreadPoolExecutor(len(bound)) as threads:
        prepared = threads.map(lambda chain: chain.prepare().steps[0].model.steps[0].kernel, bound)
    assert [type(kernel).__module__ in ("seven", "eight") for kernel in prepared] == list(map(bool, plugins))


def test_an_operator_serves_only_the_jobs_that_name_it_and_may_import_as_it_runs(bench, write):
    write(shifting=OPERATOR, late_amount="AMOUNT = 10")
    header = '<ir_version: 10, opset_import: ["" : 20, "mine" : 1]>'
    bench.save(onnx.parser.parse_model(header + "g (float[N] x) => (float[N] y) { y = mine.Shift(x) }"))
    opened = bench.open(ROWS, plugins="shifting")
    with pytest.raises(SpecError, match="Shift"):
        first(bench)
    sys.modules.pop("late_amount", None)
    assert opened.score(ROWS).table["y"].to_pylist() == [11, 12]


@pytest.mark.parametrize("is_installed", [False, True])
def test_plugins_may_share_a_module_and_a_package(bench, write, is_installed):
    folder = bench.folder / ("site-packages" if is_installed else "")
    sources = {"__init__": "", "fast": "from . import inner", "inner": KERNEL.format(mark=7), "idle": ""}
    write(folder, **{f"shared_kernels/{name}": source for name, source in sources.items()})
    write(one="import shared_kernels.fast", other="from shared_kernels import fast")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(folder)])
        plugins = ["one", "other", "shared_kernels.idle", "shared_kernels.fast"]
        assert [first(bench, plugins=each) for each in plugins] == [7, 7, -1, 7]


def test_what_a_step_registers_ends_with_its_job_too(bench, write):
    write(both=KERNEL.format(mark=7) + "\ndef same(batch): return batch")
    assert first(bench, {"python": "both:same"}, {"path": str(bench.folder / "model.onnx")}) == 7
    assert [first(bench), first(bench, plugins="both")] == [-1, 7]


def test_an_edited_plugin_counts_from_the_next_job_on(bench, write):
    write(edited=KERNEL.format(mark=7))
    before = bench.bind(ROWS, plugins="edited")
    write(edited=KERNEL.format(mark=8))
    assert first(bench, plugins="edited") == 8
    assert type(before.prepare().steps[0].model.steps[0].kernel) is not sys.modules["edited"].Marking


def test_a_plugin_that_the_caller_imported_stays_the_callers(bench, write):
    write(theirs=KERNEL.format(mark=7))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(bench.folder)
        kernel = importlib.import_module("theirs").Marking
    try:
        assert [first(bench, plugins="theirs"), first(bench)] == [7, 7]
        write(theirs=KERNEL.format(mark=8))
        with pytest.raises(SpecError, match="Restart Python"):
            first(bench, plugins="theirs")
    finally:
        unregister(kernel)


@pytest.mark.parametrize("is_there", [False, True])
def test_the_path_is_as_it_was_whether_a_step_loads_runs_or_fails(bench, write, is_there):
    write(
        lazy="def step(batch):\n    from late import VALUE\n    return {'v': [VALUE] * 2}", late="VALUE = 3", bad="1/0"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [sys.path[0], *[str(bench.folder)] * is_there, *sys.path[1:]])
        path = list(sys.path)
        opened = bench.open(ROWS, {"python": "lazy:step"})
        assert sys.path == path
        assert opened.score(ROWS).table["v"].to_pylist() == [3, 3]
        with pytest.raises(SpecError, match="ZeroDivisionError"):
            bench.bind(ROWS, {"python": "bad:step"})
        assert sys.path == path
