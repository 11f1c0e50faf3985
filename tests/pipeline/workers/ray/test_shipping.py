import importlib
import sys

import pytest

from batchinfer.pipeline.workers.ray.shipping import Shipment

SOURCES = {
    "app/__init__.py": "",
    "app/passwords.py": "",
    "app/step.py": """
import importlib, json, numpy
from . import helper
computed = importlib.import_module("com" + "puted")
def score(batch):
    from loose.folder import late
    importlib.import_module("named")
    import not_there, python2
""",
    "app/helper.py": "import deeper",
    "python2.py": "print 'never run'",
    "argument.py": "class Scale: pass",
    **dict.fromkeys(["deeper.py", "computed.py", "named.py", "loose/folder/late.py", "loose/other.py", "own.py"], ""),
}


@pytest.fixture
def sent(tmp_path, monkeypatch):
    for name, source in SOURCES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("app.step", "app.passwords", "loose.other", "own", "argument"):
        importlib.import_module(name)
    yield lambda value: {name for name, module in Shipment.of(value, str(tmp_path)).modules.items() if module.path}
    for name in [
        name
        for name in sys.modules
        if any(f"{file[:-3]}/".startswith(f"{name.replace('.', '/')}/") for file in SOURCES)
    ]:
        del sys.modules[name]


def test_what_a_step_imports_is_sent_and_nothing_else(sent):
    expected = {"app", "app.step", "app.helper", "deeper", "computed", "named", "loose.folder.late", "python2"}
    assert sent(sys.modules["app.step"].score) == expected


def test_a_notebooks_function_brings_what_it_uses(sent):
    cell = {"__name__": "__main__"}
    exec("import deeper, own\ndef score(batch):\n    from loose.folder import late\n    return deeper", cell)
    assert sent([cell["score"], {"scale": sys.modules["argument"].Scale()}]) == {
        "deeper",
        "loose.folder.late",
        "argument",
    }
