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
from ray.cluster_utils import Cluster

from batchinfer.pipeline.output.status import read_status
from batchinfer.pipeline.workers.ray.embedded import lean_settings

from ... import sample_steps as steps
from ...harness import assert_finished, parts, rejected_rows, snapshot, wait_for, write_files, write_model, written_ids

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

    def start(self, *arguments, command=COMMAND, variables=()):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {MARK: str(self.path), "SPT_NOENV": "1"}  # or Ray's process titles overwrite the variables
        environment.update(variables)
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*command, *arguments], cwd=self.path, env=environment, stdout=pipe, stderr=pipe, text=True
        )

    def start_until_gate(self, **how):
        driver = self.start(**how)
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


@pytest.mark.parametrize("name", ["raylet", "gcs_server"])
def test_the_death_of_the_embedded_node_fails_the_job(folder, name):
    driver = folder.start_until_gate()
    next(process for process in folder.processes() if process.name() == name).kill()
    assert "The embedded Ray has died" in folder.finish(driver, 1)[1]


def test_a_head_that_falls_silent_fails_the_job(folder):
    impatient = (
        "import batchinfer.pipeline.workers.ray.connection as it; it.SILENCE_SECONDS = it.LEAVING_SECONDS = 2; "
        + COMMAND[2]
    )
    with lean_settings():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 2})
        try:
            token = {name: value for name, value in os.environ.items() if name.startswith(("RAY_AUTH", "RAY_ENABLE"))}
            command = [*COMMAND[:2], impatient, *COMMAND[3:], "--address", cluster.address]
            driver = folder.start_until_gate(command=command, variables=token)
            cluster.head_node.all_processes["gcs_server"][0].process.send_signal(signal.SIGSTOP)
            stdout, _ = folder.finish(driver, 1)
        finally:
            cluster.head_node.kill_gcs_server()
            cluster.shutdown()
    assert "head of the Ray cluster has been lost" in json.loads(stdout)["error"]
    assert read_status(str(folder.path / "out")).state == "failed"


def test_what_a_step_prints_and_raises_reaches_the_user_once_and_as_text(folder):
    folder.write_job({"python": "my_steps:chatters"}, max_rejected=3)
    stdout, stderr = folder.finish(folder.start())
    assert json.loads(stdout)["rows_rejected"] == 3
    line = Path(steps.__file__).read_text().split("raise ValueError")[0].count("\n") + 1
    printed = ["to stdout \\x1b[2J[bold]\n", "to stderr\n", "to a logger\n", "from a child\n", "from C\n"]
    for text in (stderr, (folder.path / "out.job" / "log").read_text()):
        assert [text.count(each) for each in [*printed, f'my_steps.py", line {line}, in double']] == [1] * 6
        assert "\x1b" not in text and "worker.py" not in text and ":actor_name:" not in text


def test_a_row_that_computes_is_waited_for_and_the_progress_says_so(folder):
    folder.write_job({"python": "my_steps:computes", "seconds": 5, "how": "in a child"}, hang_seconds=1, workers=1)
    assert "still computing" in folder.finish(folder.start())[1]
    assert_finished(folder.path, folder.ids)
    assert "failed" not in (folder.path / "out.job" / "log").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS, and GNU's C++ library")
def test_a_process_that_aborts_for_want_of_memory_gets_smaller_batches(folder):
    folder.write_job({"python": "my_steps:hungry", "most_rows": 15, "aborts": True})
    assert "Memory is short" in folder.finish(folder.start())[1]
    assert_finished(folder.path, folder.ids)


def test_a_machine_that_ray_finds_full_fails_the_job_and_rejects_no_row(folder):
    always_full = {"RAY_memory_usage_threshold": "0.001", "RAY_memory_monitor_refresh_ms": "100"}
    stderr = folder.finish(folder.start("--workers", "1", variables=always_full), 1)[1]
    assert "low on memory" in stderr and "Submit again with more memory" in stderr
    assert not rejected_rows(folder.path)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_a_job_with_one_cpu_has_one_worker(folder):
    folder.write_job({"python": "my_steps:double", "seconds_per_row": 0.004}, workers=None)
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); " + COMMAND[2]
    assert json.loads(folder.finish(folder.start(command=[*COMMAND[:2], pinned, *COMMAND[3:]]))[0])["workers"] == 1


def test_an_actor_imports_no_large_library_that_its_job_does_not_need(folder):
    (folder.path / "probe.py").write_text("import sys\ndef look(batch):\n    print(*sys.modules)\n    return batch")
    chain = [write_model(folder.path / "model.onnx"), {"python": "probe:look"}]
    (folder.path / "job.yaml").write_text(json.dumps({"input": "in", "steps": chain, "output": "out"}))
    modules = set(folder.finish(folder.start("--workers", "1"))[1].split())
    assert "pyarrow" in modules and not modules & {"pandas", "PIL", "tokenizers", "onnx", "obstore", "botocore"}


UNFAMILIAR_RAY = """
import os, psutil
from pathlib import Path
from batchinfer.jobs import Job
from batchinfer.pipeline.workers.ray import embedded

def step(batch):
    assert Path.home() == home
    servers = (each for each in psutil.Process(driver).children() if each.name() == "gcs_server")
    (server,) = (each for each in servers if each.status() != psutil.STATUS_ZOMBIE)
    assert server.environ()["RAY_AUTH_MODE"] == "token"
    assert Path(server.environ()["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}"
    assert server.environ()["HOME"] != str(home)
    return {"score": [2 * each for each in batch["id"].to_pylist()]}

home, driver = Path.home(), os.getpid()
embedded._once_registered = lambda: "as if Ray now called it with other arguments"
Job(input="in", steps=[step], output="out", run={"workers": 1}).run()
assert Path.home() == home
"""


def test_a_ray_whose_private_functions_have_changed_starts_without_them(folder):
    assert folder.finish(folder.start(command=[sys.executable, "-c", UNFAMILIAR_RAY]))[0] == ""
    assert_finished(folder.path, folder.ids)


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
from batchinfer.jobs import Job, JobError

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

if not os.fork():
    try:
        Job(input="in", steps=[step], output="forked").run()
    except JobError as error:
        os._exit("after a fork" not in str(error))
    os._exit(1)
assert os.wait()[1] == 0
"""


def test_a_notebook_that_has_imported_ray_runs_jobs_in_turn_and_together_but_not_after_a_fork(folder):
    Path(folder.path, "notebook.py").write_text(NOTEBOOK)
    assert folder.finish(folder.start(command=[sys.executable, "notebook.py"])) == ("", "")
    assert_finished(folder.path, folder.ids)
