"""The command line on a real embedded Ray, with real signals."""

import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from batchinfer.pipeline.status import read_status

from . import steps
from .harness import assert_finished, parts, rejected_rows, snapshot, wait_for, write_files, written_ids

COMMAND = [sys.executable, "-c", "from batchinfer.jobs.cli import main; main()", "submit", "job.yaml", "--json"]
MARK = "BATCHINFER_TEST_FOLDER"


class Folder:
    """A job whose rows from 300 on wait for `open_gate`. Its processes are known by a variable that they inherit."""

    def __init__(self, path):
        self.path, self.ids = path, write_files(path, [100] * 6)
        shutil.copy(steps.__file__, path / "my_steps.py")
        self.write_job({"python": "my_steps:gated", "folder": str(path), "after": 300})

    def write_job(self, step, **run):
        job = {"input": "in", "steps": [step], "output": "out", "run": {"workers": 2} | run}
        (self.path / "job.yaml").write_text(json.dumps(job))

    def start(self, *arguments, command=COMMAND):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {MARK: str(self.path), "SPT_NOENV": "1"}  # or Ray's process titles overwrite the variables
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*command, *arguments], cwd=self.path, env=environment, stdout=pipe, stderr=pipe, text=True
        )

    def start_until_gate(self):
        driver = self.start()
        wait_for(lambda: driver.poll() is not None or (self.waiting_actors() and parts(self.path)))
        assert driver.poll() is None, driver.communicate()
        return driver

    def waiting_actors(self):
        return [int(file.stem) for file in self.path.glob("*.pid")]

    def open_gate(self):
        (self.path / "open").touch()

    def processes(self):
        found = psutil.process_iter(["environ", "status"])
        return [p for p in found if (p.info["environ"] or {}).get(MARK) == str(self.path)]

    def finish(self, driver, exit_code=0):
        stdout, stderr = driver.communicate(timeout=120)
        assert driver.returncode == exit_code, stderr
        wait_for(lambda: not self.processes(), 30)
        return stdout, stderr


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    yield folder
    for process in folder.processes():
        with suppress(psutil.Error):
            process.kill()


def test_a_killed_driver_leaves_no_process_and_the_same_command_finishes(folder):
    driver = folder.start_until_gate()
    processes = folder.processes()
    assert len(processes) >= 4
    sockets = [socket for process in processes for socket in process.net_connections()]
    addresses = {ipaddress.ip_address(end.ip) for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert addresses and all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses)
    commands = " ".join(" ".join(process.cmdline()) for process in processes)
    assert "dashboard.py" not in commands.replace("agent.py", "") and "monitor.py" not in commands
    (server,) = (process for process in processes if process.name() == "gcs_server")
    assert server.environ()["RAY_AUTH_MODE"] == "token" and len(server.environ()["RAY_AUTH_TOKEN"]) >= 32

    second = folder.start()
    assert "Another submit" in second.communicate()[1] and second.returncode == 2

    (logs,) = (Path(word.split("=")[1]) for word in server.cmdline() if word.startswith("--log_dir="))
    os.kill(folder.waiting_actors()[0], signal.SIGSTOP)
    driver.kill()
    folder.finish(driver, -signal.SIGKILL)
    assert not logs.exists()
    assert read_status(str(folder.path / "out")).state == "died"
    kept, done = snapshot(folder.path), len(written_ids(folder.path))
    folder.open_gate()
    stdout, stderr = folder.finish(folder.start("--workers", "1"))
    assert json.loads(stdout)["rows_scored"] == len(folder.ids) - done
    assert kept.items() <= snapshot(folder.path).items()
    assert "ray" not in stderr.replace(str(folder.path), ""), "Ray must print nothing"
    assert_finished(folder.path, folder.ids)


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_job_cleanly_even_with_a_frozen_actor(folder, number, exit_code):
    driver = folder.start_until_gate()
    os.kill(folder.waiting_actors()[0], signal.SIGSTOP)
    driver.send_signal(number)
    stderr = folder.finish(driver, exit_code)[1]
    assert "Traceback" not in stderr and "***" not in stderr
    assert read_status(str(folder.path / "out")).state == "cancelled"
    assert "_SUCCESS" not in snapshot(folder.path)
    assert not list((folder.path / "out.job" / "staging").iterdir())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_lost_actors_are_replaced(folder, number):
    folder.write_job({"python": "my_steps:gated", "folder": str(folder.path), "after": 300}, hang_seconds=3)
    driver = folder.start_until_gate()
    for actor in folder.waiting_actors():
        os.kill(actor, number)
    folder.open_gate()
    folder.finish(driver)
    assert_finished(folder.path, folder.ids)


def test_the_death_of_the_embedded_node_fails_the_job(folder):
    driver = folder.start_until_gate()
    next(process for process in folder.processes() if process.name() == "raylet").kill()
    assert "submit again" in folder.finish(driver, 1)[1]


def test_a_row_that_kills_its_process_is_rejected(folder):
    shutil.rmtree(folder.path / "in")
    ids = write_files(folder.path, [12])
    folder.write_job({"python": "my_steps:double", "kills": [5], "raises": [9]}, max_rejected=2)
    folder.finish(folder.start())
    assert_finished(folder.path, ids, {5, 9})
    assert "died" in rejected_rows(folder.path)[0]["_error"]


NOTEBOOK = """
import asyncio, os, signal, sys
import psutil, ray
from batchinfer.jobs import Job

def step(batch):
    sockets = psutil.Process().parent().net_connections()
    assert {each.laddr.ip for each in sockets} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    return {"score": [2 * each for each in batch["id"].to_pylist()]}

def settings():
    ours = {name: value for name, value in os.environ.items() if name.startswith(("RAY_AUTH", "RAY_ENABLE"))}
    return ours, signal.getsignal(signal.SIGTERM), ray._private.ray_constants.ENABLE_RAY_CLUSTER, ray.is_initialized()

async def cell():
    jobs = [Job(input="in", steps=[{"python": step}], output=name, run={"workers": 1}) for name in ("out", "b", "c")]
    assert jobs[0].run().rows_written == 600
    assert [result.rows_written for result in await asyncio.gather(*(job.run_async() for job in jobs[1:]))] == [600] * 2

before = settings()
asyncio.run(cell())
assert settings() == before
assert not psutil.Process().children(recursive=True)
"""


def test_a_notebook_that_has_imported_ray_runs_jobs_in_turn_and_together(folder):
    Path(folder.path, "notebook.py").write_text(NOTEBOOK)
    assert folder.finish(folder.start(command=[sys.executable, "notebook.py"])) == ("", "")
    assert_finished(folder.path, folder.ids)
