"""Where a job's driver runs: on a thread that the caller waits for, or in a process of its own."""

import asyncio
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from ..pipeline.errors import JobError, SpecError

T = TypeVar("T")

_STARTED = b"started"


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` from synchronous code. An interruption cancels it and waits for it; a second one stops waiting.

    It gets a thread and a loop of its own, because a notebook's thread already runs a loop, and because
    Ray takes over SIGTERM when it is started from the main thread.
    """
    loop, finished = asyncio.new_event_loop(), threading.Event()
    task = loop.create_task(work)

    def drive() -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(finished.set)
            cleanup.enter_context(asyncio.Runner(loop_factory=lambda: loop)).run(asyncio.wait([task]))

    def wait() -> None:
        while not finished.wait(0.1):  # a signal that lands on another thread is only handled when this one wakes
            pass

    try:
        threading.Thread(target=drive, name="batchinfer driver", daemon=True).start()
        wait()
    except BaseException:
        with contextlib.suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
        wait()
        raise
    return task.result()


def start_detached(job: Any, **flags: Any) -> None:
    """Call `job.run(**flags)` in a new session, and return once the job has passed its checks and holds its lock."""
    from ray.cloudpickle.cloudpickle import dumps  # unlike pickle, it carries steps that were defined in a notebook

    request = pickle.dumps(sys.path) + dumps((job, flags))
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    with tempfile.TemporaryFile() as log:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True)
        assert process.stdin and process.stdout
        with process.stdin:
            process.stdin.write(request)
        with process.stdout:
            started = process.stdout.read().endswith(_STARTED)
        if not started:
            error = SpecError if process.wait() == SpecError.exit_code else JobError
            log.seek(0)
            raise error(log.read().decode(errors="replace").strip() or "The job's process died as it started.")
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie under a long-lived caller


def _serve() -> None:
    """The detached process. It answers on stdout, so whatever the job's own code prints goes to stderr."""
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def report_started(_: object = None) -> None:
        if not answer.closed:
            with contextlib.suppress(BrokenPipeError), answer:
                answer.write(_STARTED)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.path = pickle.load(sys.stdin.buffer)
    job, flags = pickle.load(sys.stdin.buffer)
    try:
        job.run(**flags, on_progress=report_started)
    except JobError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    report_started()
