"""A private Ray on this machine: loopback only, authenticated, silent, and gone afterwards.

Ray has no public options for most of that, so this is the one module that uses its private API.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._common.utils import get_default_system_temp_dir
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config, GcsClient  # pyright: ignore[reportAttributeAccessIssue]

# The dashboard asks the cloud's metadata address where it runs, whatever the options say. The others are only slow.
UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")
MAX_TEMP_PATH_LENGTH = 24  # Ray adds 80 characters, and a socket's path may have 107


@contextmanager
def lean_settings() -> Iterator[None]:
    """Any Ray node that this process starts meanwhile is lean and private."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # puts every listener on loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes Ray copy the folder and rebuild the environment
    }
    constants = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}  # read when ray was imported
    with ExitStack() as undo:
        undo.callback(_reload_authentication)
        _set_variables(environment, undo)
        _set_attributes(ray_constants, constants, undo)
        _set_attributes(Node, dict.fromkeys(UNWANTED_PROCESSES, lambda *arguments, **keywords: None), undo)
        _reload_authentication()
        yield


def init(address: str, **options: Any) -> None:
    """`ray.init`, without the handler that answers a SIGTERM with a stack dump."""
    with ExitStack() as undo:
        _set_attributes(ray_constants, {"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True}, undo)
        ray.init(address, **options)


@contextmanager
def embedded_ray(cpus: int | None, *, use_gpus: bool, **options: Any) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether it still runs. Linux kills Ray when the *thread* that entered this ends."""
    temp = get_default_system_temp_dir()
    folder = tempfile.mkdtemp(prefix="ray", dir=temp if len(temp) <= MAX_TEMP_PATH_LENGTH else "/tmp")
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), folder]
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)
    daemons: list[subprocess.Popen] = []

    def start_daemon(*arguments: Any, **keywords: Any) -> subprocess.Popen:
        """In a session of its own, by which the reaper knows its descendants, and which a Ctrl-C does not reach."""
        daemons.append(subprocess.Popen(*arguments, **keywords, start_new_session=True))
        print(daemons[-1].pid, file=reaper.stdin, flush=True)
        return daemons[-1]

    with lean_settings(), ExitStack() as undo:
        undo.callback(reaper.communicate, "\n")
        undo.callback(ray.shutdown)
        _set_attributes(services, {"ConsolePopen": start_daemon}, undo)
        _set_attributes(services, {"get_node": partial(_once_registered, services.get_node)}, undo)
        _set_variables({"RAY_task_events_report_interval_ms": "0"}, undo)  # only a dashboard reads them
        cpus, gpus = cpus or max(1, int(get_num_cpus(override_docker_cpu_warning=True))), None if use_gpus else 0
        init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, _temp_dir=folder, **options)
        yield lambda: all(daemon.poll() is None for daemon in daemons)


def _once_registered(get_node: Callable[[str, str], dict], address: str, node_id: str) -> dict:
    """Ray looks for its new node once a second, and so waits about twice as long as it must."""
    client, deadline = GcsClient(address), time.monotonic() + 2
    while not client.get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.01)
    return get_node(address, node_id)


def _set_variables(variables: dict[str, str], undo: ExitStack) -> None:
    for name, value in variables.items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value


def _set_attributes(owner: Any, values: dict[str, Any], undo: ExitStack) -> None:
    for name, value in values.items():
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def _reload_authentication() -> None:
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
