"""One driver to an output: `flock` on a disk, a heartbeat lease on an object store."""

import fcntl
import json
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from .errors import JobError, SpecError
from .output import Output, delete, make_folder, read

LEASE_SECONDS = 15.0


class Lock(Protocol):
    def acquire(self) -> None:
        """Raises SpecError if another driver is alive."""
        ...

    def check(self) -> None:
        """Raises JobError if another driver has taken over."""
        ...

    def close(self) -> None: ...

    def is_held(self) -> bool:
        """By any driver."""
        ...


def lock_for(output: Output) -> Lock:
    return FileLock(output) if output.folder.is_local else Lease(output)


@contextmanager
def holding(output: Output) -> Iterator[Lock]:
    """Hold the lock, with nothing of another run's in staging before or after."""
    lock = lock_for(output)
    make_folder(output.staging)
    lock.acquire()
    try:
        delete(output.cancel_request)
        output.clear_staging()
        yield lock
    finally:
        with closing(lock), suppress(OSError, JobError):
            lock.check()
            output.clear_staging()


def _refusal(output: Output) -> SpecError:
    return SpecError(f"Another submit is writing to {output.folder}. Wait for it, or stop it with `batchinfer cancel`.")


class FileLock:
    """The kernel releases it when its process dies. The file itself stays, and means nothing."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._path = Path((output.job / "lock").path)

    def acquire(self) -> None:
        self._file = self._path.open("ab")
        for _ in range(10):  # `is_held` in another process takes the lock for an instant
            with suppress(BlockingIOError):
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        self._file.close()
        raise _refusal(self._output)

    def check(self) -> None:
        if not (self._path.exists() and os.path.samestat(os.fstat(self._file.fileno()), self._path.stat())):
            raise JobError(f"{self._output.job} was deleted while the job ran.")

    def close(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)  # closing is not enough if the process has forked meanwhile
        self._file.close()

    def is_held(self) -> bool:
        try:
            with self._path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


class Lease:
    """Best effort, since pyarrow has no conditional put.

    A newcomer watches whether the lease still changes, so taking it over compares no two machines' clocks.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        self._file = output.job / "lock"
        self._owner = secrets.token_hex(12)
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> None:
        seen, deadline = self._read(), time.monotonic() + LEASE_SECONDS
        while seen and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 30)
            if (latest := self._read()) and latest != seen:
                raise _refusal(self._output)
            seen = latest
        self._renew()
        time.sleep(LEASE_SECONDS / 30)  # of two that found it free at once, the later write wins
        if not self._is_mine():
            raise _refusal(self._output)
        self._heartbeat.start()

    def check(self) -> None:
        if not self._is_mine():
            raise JobError(f"Another submit has taken over {self._output.folder}, so this one has stopped.")

    def close(self) -> None:
        self._released.set()
        self._heartbeat.join()
        with suppress(OSError):  # it will expire
            if self._is_mine():
                delete(self._file)

    def is_held(self) -> bool:
        return time.time() - self._read().get("renewed", 0) < LEASE_SECONDS

    def _read(self) -> dict:
        return json.loads(read(self._file) or "{}")

    def _is_mine(self) -> bool:
        return self._read().get("owner") == self._owner

    def _renew(self) -> None:
        self._output.write(self._file, json.dumps({"owner": self._owner, "renewed": time.time()}).encode())

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 8):
            with suppress(OSError):
                if self._is_mine():
                    self._renew()
