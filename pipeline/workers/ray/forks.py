"""Ray's client hangs in a fork of the process that started it, so a job is refused there."""

import os
import sys
import threading

from ...errors import SpecError

_ray_began_in: int | None = None


def refuse_after_fork() -> None:
    listener = _rays_listener()
    has_lost_its_threads = listener and sys.modules["ray"].is_initialized() and not listener.is_alive()
    if has_lost_its_threads or _ray_began_in not in (None, os.getpid()):
        raise SpecError(
            "This process is a fork of one that had used Ray, and Ray does not work after a fork. "
            'Start it with multiprocessing.get_context("spawn"), fork before the first job, or use Job.submit().'
        )


def _rays_listener() -> threading.Thread | None:
    """The one sign of a Ray that the caller started, which stays after it is shut down."""
    return getattr(getattr(sys.modules.get("ray._private.worker"), "global_worker", None), "listener_thread", None)


def note_ray(*, is_used: bool = False) -> None:
    global _ray_began_in
    _ray_began_in = _ray_began_in or (os.getpid() if is_used or _rays_listener() else None)


if hasattr(os, "register_at_fork"):  # Windows must get as far as its own message
    os.register_at_fork(before=note_ray)
