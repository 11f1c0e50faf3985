"""A private Ray on this machine: loopback only, authenticated, silent, and gone afterwards.

Ray has no public options for most of that, so this module changes parts of its private API for a while. A part that
this version of Ray lacks is passed over. If the start then fails, Ray's functions are left alone and it is tried again.
"""

import logging
import os
import pkgutil
import secrets
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray

from ..cpus import usable_cpus

CONSTANTS = "ray._private.ray_constants"
SERVICES = "ray._private.services"
NODE = "ray._private.node:Node"
MAX_TEMP_PATH_LENGTH = 23  # Ray adds 80 characters, and a socket's path may have 103 on macOS
UNFAMILIAR = (ImportError, AttributeError, TypeError)


@contextmanager
def lean_settings(*, replaces_functions: bool = True) -> Iterator[bool]:
    """Any Ray node that this process starts meanwhile is lean and private. Gives whether it will have a dashboard."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # puts every listener on loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes Ray copy the folder and rebuild the environment
    }
    with ExitStack() as undo:
        undo.callback(_reload_settings)
        _set_variables(environment, undo)
        for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):  # read when ray was imported
            _replace(CONSTANTS, name, lambda _: False, undo)
        _reload_settings()
        unwanted = ("start_api_server", "start_monitor", "start_log_monitor") if replaces_functions else ()
        left_out = [name for name in unwanted if _replace(NODE, name, lambda _: lambda *_, **__: None, undo)]
        yield "start_api_server" not in left_out


def init(address: str, **options: Any) -> None:
    """A quiet `ray.init`, which answers no SIGTERM with a stack dump, and leaves it to us to answer a lost head."""
    with ExitStack() as undo:
        _replace(CONSTANTS, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", lambda _: True, undo)
        _set_variables({"RAY_gcs_rpc_server_reconnect_timeout_s": "600"}, undo)
        _set_variables({"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}, undo)  # or older versions warn of its default
        _reload_settings()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)


@contextmanager
def embedded_ray(cpus: int | None, *, use_gpus: bool) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether its processes still run. Linux kills them when the *thread* that entered this ends."""
    options = {"num_cpus": cpus or usable_cpus(), "num_gpus": None if use_gpus else 0, "include_dashboard": False}
    with ExitStack() as stack:
        try:
            daemons = stack.enter_context(_started(options, replaces_functions=True))
        except Exception:
            daemons = stack.enter_context(_started(options, replaces_functions=False))
        yield lambda: all(daemon.poll() is None for daemon in daemons)


@contextmanager
def _started(options: dict[str, Any], *, replaces_functions: bool) -> Iterator[list[subprocess.Popen]]:
    temp = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="ray", dir=temp if len(temp) <= MAX_TEMP_PATH_LENGTH else "/tmp")
    script, packages = Path(__file__).with_name("reaper.py"), Path(psutil.__file__).parents[1]
    command = [sys.executable, "-I", "-S", script, folder, packages]
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)
    daemons: list[subprocess.Popen] = []

    def start_daemon(*arguments: Any, **keywords: Any) -> subprocess.Popen:
        """In a session of its own, by which the reaper knows its descendants, and which a Ctrl-C does not reach."""
        daemons.append(subprocess.Popen(*arguments, **keywords | {"start_new_session": True}))
        print(daemons[-1].pid, file=reaper.stdin, flush=True)
        return daemons[-1]

    with lean_settings(replaces_functions=replaces_functions) as has_dashboard, ExitStack() as undo:
        undo.callback(reaper.communicate, "\n")
        undo.callback(ray.shutdown)
        if replaces_functions:
            _replace(SERVICES, "ConsolePopen", lambda _: start_daemon, undo)
            _replace(SERVICES, "get_node", lambda get_node: partial(_once_registered, get_node), undo)
        _set_variables({"RAY_task_events_report_interval_ms": "0"}, undo)  # only a dashboard reads them
        with ExitStack() as starting:
            if has_dashboard:
                # It asks the cloud's metadata address where it runs, whatever the options say, unless it finds this.
                Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
                options = options | {"runtime_env": {"env_vars": {"HOME": str(Path.home())}}}
                _set_variables({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}, starting)
            init("local", _temp_dir=folder, **options)
        yield daemons


def _once_registered(get_node: Callable[..., dict], address: str, *arguments: Any) -> dict:
    """Ray looks for its new node once a second, and so waits about twice as long as it must."""
    with suppress(*UNFAMILIAR):
        client, deadline = pkgutil.resolve_name("ray._raylet:GcsClient")(address), time.monotonic() + 2
        while not client.get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)
    return get_node(address, *arguments)


def _set_variables(variables: dict[str, str], undo: ExitStack) -> None:
    for name, value in variables.items():
        if name in os.environ:
            undo.callback(os.environ.__setitem__, name, os.environ[name])
        else:
            undo.callback(os.environ.pop, name, None)
        os.environ[name] = value


def _replace(owner_name: str, name: str, change: Callable[[Any], Any], undo: ExitStack) -> bool:
    """False if this Ray has no such thing."""
    with suppress(*UNFAMILIAR):
        owner = pkgutil.resolve_name(owner_name)
        undo.callback(setattr, owner, name, value := getattr(owner, name))
        setattr(owner, name, change(value))
        return True
    return False


def _reload_settings() -> None:
    """Ray read its variables, and its token, when it was imported."""
    with suppress(*UNFAMILIAR):
        pkgutil.resolve_name("ray._raylet:Config").initialize("")
        pkgutil.resolve_name("ray._raylet:AuthenticationTokenLoader").instance().reset_cache()
