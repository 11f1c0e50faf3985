import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from ..conftest import JOB, command, rows

BATCHINFER = Path(sys.executable).with_name("batchinfer")

GATED_JOB = """
input: rows.parquet
steps: [{path: model.onnx, inputs: {x: [a, b]}}, {python: "pipeline:wait_for_gate"}]
output: {path: scores, keep: [id]}
run: {workers: 1}
"""
GATE = """
import pathlib, time
print("a step may print")

def wait_for_gate(batch):
    pathlib.Path({folder!r}, "waiting").touch()
    while not pathlib.Path({folder!r}, "gate").exists():
        time.sleep(0.05)
    return batch
"""


def batchinfer(*arguments, **environment):
    env = os.environ | environment
    return subprocess.run([BATCHINFER, *arguments], capture_output=True, text=True, timeout=120, env=env)


def imports_and_messages(*arguments):
    done = batchinfer(*arguments, PYTHONPROFILEIMPORTTIME="1")
    lines = done.stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    return done, imported, [line for line in lines if not line.startswith("import time:")]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def gated(folder):
    """A job that hangs until the file `gate` exists. Its step is in a module that shares a name with one of ours."""
    (folder / "job.yaml").write_text(GATED_JOB)
    (folder / "pipeline.py").write_text(GATE.format(folder=str(folder)))
    yield folder
    (folder / "gate").touch()


def test_help_imports_nothing_heavy():
    done, imported, _ = imports_and_messages("--help")
    assert done.returncode == 0 and "submit" in done.stdout and "typer" in imported
    assert not imported & {"ray", "onnx", "onnxruntime", "pyarrow", "numpy", "pydantic"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(["other.yaml"], "other.yaml: No such file", id="job-file"),
        pytest.param(["job.yaml", "--set", "input=gone.csv"], "gone.csv", id="input"),
        pytest.param(["job.yaml", "--set", "model.path=gone.onnx"], "gone.onnx", id="model"),
        pytest.param(["job.yaml", "--set", "model.inputs.x=[a, c]"], "no column 'c'", id="column"),
        pytest.param(["job.yaml", "--set", "run.\x1b[2J=1"], "--set run.\\x1b[2J=1: unknown key", id="escape-codes"),
    ],
)
def test_a_refusal_is_one_line_and_exit_2(folder, arguments, message):
    done, imported, messages = imports_and_messages("submit", *arguments)
    assert (done.returncode, len(messages), done.stdout) == (2, 1, "")
    assert message in messages[0]
    assert "ray" not in imported
    assert not list(folder.glob("scores*"))


def test_a_detached_job_is_refused_in_the_foreground(folder):
    done = batchinfer("submit", "job.yaml", "--detach", "--set", "model.path=gone.onnx")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1) and "gone.onnx" in done.stderr


def test_a_limited_run_then_too_many_rejected_rows(folder):
    pq.write_table(rows().set_column(2, "b", [[0.5] * 99 + [None]]), "rows.parquet")
    limited = batchinfer("submit", "job.yaml", "--limit", "10", "--json")
    assert (limited.returncode, json.loads(limited.stdout)["rows_written"]) == (0, 10)
    assert "Stopped at the limit" in limited.stderr

    rest = batchinfer("submit", "job.yaml")
    assert rest.returncode == 3
    assert "99 rows in scores" in rest.stdout and "'b' is null" in rest.stdout
    assert not (folder / "scores" / "_SUCCESS").exists()
    assert command("status", "job.yaml").stdout == rest.stdout
    assert command("status", "job.yaml", "--watch").exit_code == 3


@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_every_process(gated, signal_number, exit_code):
    arguments, pipe = [BATCHINFER, "submit", "job.yaml", "--json"], subprocess.PIPE
    with psutil.Popen(arguments, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as driver:
        wait_until((gated / "waiting").exists)
        children = driver.children(recursive=True)
        (os.killpg if signal_number == signal.SIGINT else os.kill)(driver.pid, signal_number)
        stdout, stderr = driver.communicate(timeout=60)
    assert (driver.returncode, json.loads(stdout)["exit_code"]) == (exit_code, exit_code)
    assert "Traceback" not in stderr and "SIGTERM" not in stderr
    _, alive = psutil.wait_procs(children, timeout=1)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert command("status", "job.yaml").stdout.startswith("Cancelled")


def test_a_detached_job_is_watched_cancelled_and_resumed(gated):
    assert command("status", "job.yaml").stdout.startswith("Not started")
    started = batchinfer("submit", "job.yaml", "--detach", "--json")
    assert (started.returncode, json.loads(started.stdout)["state"]) == (0, "running")
    assert batchinfer("submit", "job.yaml").returncode == 2
    assert command("cancel", "job.yaml").stdout.startswith("Cancelled")
    assert "nothing to cancel" in command("cancel", "job.yaml").stdout

    (gated / "gate").touch()
    resumed = batchinfer("submit", "job.yaml", "--json")
    assert (resumed.returncode, json.loads(resumed.stdout)["rows_scored"]) == (0, 100)
    assert pq.read_table("scores").to_pydict() == {"id": list(range(100)), "y": list(range(1, 101))}


def test_a_broken_model_is_refused_by_inspect(folder):
    (folder / "model.onnx").write_text(JOB)
    done = batchinfer("inspect", "model.onnx")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
