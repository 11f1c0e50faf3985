"""A private Ray on this machine: loopback only, authenticated, silent, and gone afterwards.

Ray has no public options for most of that, so this is the one module that uses its private API.
"""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray
from ray._common.utils import get_default_system_temp_dir
from ray._private import ray_constants, worker
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config  # pyright: ignore[reportMissingImports]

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
        _override(os.environ, environment, undo)
        _override(vars(ray_constants), constants, undo)
        for name in UNWANTED_PROCESSES:
            undo.callback(setattr, Node, name, getattr(Node, name))
            setattr(Node, name, lambda *arguments, **keywords: None)
        _reload_authentication()
        yield


@contextmanager
def embedded_ray(cpus: int | None, *, use_gpus: bool, **options: Any) -> Iterator[Callable[[], bool]]:
    """Gives a test of whether it still runs. Linux kills Ray when the *thread* that entered this ends."""
    temp = get_default_system_temp_dir()
    temp = temp if len(temp) <= MAX_TEMP_PATH_LENGTH else "/tmp"
    with lean_settings(), tempfile.TemporaryDirectory(prefix="ray", dir=temp, ignore_cleanup_errors=True) as session:
        daemons: list[Any] = []
        try:
            cpus, gpus = cpus or max(1, int(get_num_cpus(override_docker_cpu_warning=True))), None if use_gpus else 0
            ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, _temp_dir=session, **options)
            daemons = [process for _, process in worker._global_node.live_processes()]  # pyright: ignore
            yield lambda: all(daemon.poll() is None for daemon in daemons)
        finally:
            _shut_down(daemons)


def _shut_down(daemons: list[Any]) -> None:
    """Ray leaves its workers and agents to notice that it has gone, which a hung one never does."""
    import psutil  # Ray brings its own

    descendants = []
    for daemon in daemons:
        with suppress(psutil.Error):
            descendants += psutil.Process(daemon.pid).children(recursive=True)
    ray.shutdown()
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()


def _override(mapping: MutableMapping[str, Any], values: dict[str, Any], undo: ExitStack) -> None:
    for key, value in values.items():
        if key in mapping:
            undo.callback(mapping.__setitem__, key, mapping[key])
        else:
            undo.callback(mapping.pop, key, None)
        mapping[key] = value


def _reload_authentication() -> None:
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
