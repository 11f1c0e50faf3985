"""Every library that we import is a declared dependency. import-linter holds the layers."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(layer):
    """Each file with each name that it imports, also inside functions."""
    for file in sorted((ROOT / layer).rglob("*.py")):
        package = ".".join(["batchinfer", *file.parent.relative_to(ROOT).parts])
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((file, f"{module}.{alias.name}") for alias in node.names)


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each
        for extra, listed in project["optional-dependencies"].items()
        if extra not in ("dev", "test")
        for each in listed
    ]
    declared = {_plain(each) for each in project["dependencies"] + extras}
    libraries = {name.partition(".")[0] for layer in ("jobs", "pipeline", "runtime") for _, name in imports(layer)}
    providers = packages_distributions()
    others = libraries - sys.stdlib_module_names - {"batchinfer"}
    assert {name for name in others if declared.isdisjoint(map(_plain, providers.get(name, [name])))} == set()


def _plain(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.parametrize("use", ["from batchinfer.jobs.cli import main; main()", "batchinfer.jobs.Job(model='m')"])
def test_windows_gets_a_plain_message(use):
    libraries = "import asyncio, sys, rich.console, typer"
    windows = "sys.platform = 'win32'; sys.modules.update(fcntl=None, resource=None); import batchinfer.jobs"
    done = subprocess.run([sys.executable, "-c", f"{libraries}; {windows}; {use}"], capture_output=True, text=True)
    assert done.returncode and "On Windows, install it inside WSL" in done.stderr.splitlines()[-1]
