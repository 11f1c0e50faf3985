"""One driver to an output: `flock` on a disk, and on an object store a lease that is written on a condition.

A lease can pass on while its driver is stalled between a check and a change. So each change is staged first, then
the lock is checked, and then the staged file is moved into place; and a new holder empties staging before it looks
at the output. A stalled move then finds nothing to move.
"""

import json
import os
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import JobError, SpecError
from ..storage.locations import Location
from .folders import Output, delete, list_folder, make_folder, move, read, sync

LEASE_SECONDS = 15.0


class Lock(ABC):
    def __init__(self, output: Output) -> None:
        self.output, self._file = output, output.job / "lock"

    @abstractmethod
    def acquire(self) -> None:
        """Raises SpecError if another driver is alive."""

    @abstractmethod
    def check(self) -> None:
        """Raises JobError if another driver has taken over."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def is_held(self) -> bool:
        """By any driver."""

    def place(self, staged: Location, target: Location, *, is_new: bool = False) -> None:
        """Has no effect once another driver has taken over, however late it comes."""
        self.check()
        try:
            move(staged, target, is_new=is_new)
        except (FileNotFoundError, FileExistsError):
            self.check()  # which tells the likeliest cause
            raise

    def write(self, target: Location, data: bytes) -> None:
        sync(staged := self.output.stage(data))
        self.place(staged, target)
        sync(target.parent)

    def clear_staging(self) -> None:
        names = [info.base_name for info in list_folder(self.output.staging) if info.base_name.endswith(".staged")]
        self.check()  # after the listing, so none of those is a later driver's
        for name in names:
            delete(self.output.staging / name)

    def _refusal(self) -> SpecError:
        folder = self.output.folder
        return SpecError(f"Another submit is writing to {folder}. Wait for it, or stop it with `batchinfer cancel`.")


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
        lock.clear_staging()
        if (former := output.with_state_beside()) != output and former.job.info().type:
            _move_state(former, lock)
        yield lock
    finally:
        with closing(lock), suppress(OSError, JobError):
            lock.clear_staging()


def _move_state(former: Output, lock: Lock) -> None:
    """Out of the user's table. Until its plan is deleted, the former state is the one that counts."""
    output = lock.output
    with holding(former):
        if former.plan.info().is_file:
            make_folder(output.rejected)
            for info in list_folder(former.rejected):
                lock.write(output.rejected_file(info.base_name), read(former.rejected / info.base_name) or b"")
            for info in list_folder(former.job):
                if info.is_file and info.base_name not in ("lock", "cancel"):
                    lock.write(output.job / info.base_name, read(former.job / info.base_name) or b"")
            delete(former.plan)
            sync(former.job)
    former.job.fs.delete_dir(former.job.path)


class FileLock(Lock):
    """The kernel releases it when its process dies. The file itself stays, and means nothing."""

    def acquire(self) -> None:
        self._handle = Path(self._file.path).open("ab")  # noqa: SIM115
        for _ in range(10):  # `is_held` in another process takes the lock for an instant
            with suppress(BlockingIOError):
                return _flock(self._handle, "LOCK_EX")
            time.sleep(0.02)
        self._handle.close()
        raise self._refusal()

    def check(self) -> None:
        path = Path(self._file.path)
        if not (path.exists() and os.path.samestat(os.fstat(self._handle.fileno()), path.stat())):
            raise JobError(f"{self.output.job} was deleted while the job ran.")

    def close(self) -> None:
        _flock(self._handle, "LOCK_UN")  # closing is not enough if the process has forked meanwhile
        self._handle.close()

    def is_held(self) -> bool:
        try:
            with Path(self._file.path).open("rb") as file:
                _flock(file, "LOCK_SH")
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


def _flock(file: Any, operation: str) -> None:
    import fcntl  # Windows lacks it, and must get as far as our message

    fcntl.flock(file, getattr(fcntl, operation) | fcntl.LOCK_NB)


class Lease(Lock):
    """It is written only if it is still as its writer last read it, so it has one owner at a time.

    A newcomer watches whether the lease still changes, so taking it over compares no two machines' clocks.
    """

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._owner = secrets.token_hex(12)
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> None:
        (seen, version), deadline = self._read(), time.monotonic() + LEASE_SECONDS
        while seen and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 30)
            latest, version = self._read()
            if latest and latest != seen:
                raise self._refusal()
            seen = latest
        self._swap(version, self._claim())
        if self._read()[0].get("owner") != self._owner:
            raise self._refusal()
        self._heartbeat.start()

    def check(self) -> None:
        self._own_version()

    def close(self) -> None:
        self._released.set()
        self._heartbeat.join()
        with suppress(OSError, JobError):  # it will expire
            self._swap(self._own_version(), {})  # a deletion could not be made on a condition

    def is_held(self) -> bool:
        return time.time() - self._read()[0].get("renewed", 0) < LEASE_SECONDS

    def _claim(self) -> dict[str, Any]:
        return {"owner": self._owner, "renewed": time.time()}

    def _read(self) -> tuple[dict[str, Any], Any]:
        """The lease, and the condition on which to write the next one."""
        with suppress(FileNotFoundError), self._file.in_store() as (store, key):
            response = store.get(key)
            version = {name: mark for name, mark in response.meta.items() if mark and name in ("e_tag", "version")}
            return json.loads(bytes(response.bytes()) or "{}"), version
        return {}, "create"

    def _own_version(self) -> Any:
        lease, version = self._read()
        if lease.get("owner") != self._owner:
            raise JobError(f"Another submit has taken over {self.output.folder}, so this one has stopped.")
        return version

    def _swap(self, version: Any, lease: dict[str, Any]) -> None:
        """Only the next read tells who won: a write whose answer was lost is sent again, and loses to itself."""
        with suppress(FileExistsError), self._file.in_store() as (store, key):
            store.put(key, json.dumps(lease).encode(), mode=version)

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 8):
            with suppress(OSError, JobError):
                self._swap(self._own_version(), self._claim())
