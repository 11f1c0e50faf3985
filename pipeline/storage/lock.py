"""One driver to a folder: `flock` on a disk, and on an object store a lease that is written on a condition.

A lease can pass on while its driver is stalled between a check and a change. So each change is staged first, then
the lock is checked, and then the staged file is moved into place; and a new holder empties staging before it looks
at the folder. A stalled move then finds nothing to move.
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
from typing import Any, Self

from ..errors import JobError, SpecError
from .files import STAGED, delete, list_folder, make_folder, move, new_file_in, put, sync
from .locations import Location

LEASE_SECONDS = 15.0
UNTRUE_CONDITIONS = ("create", {"e_tag": '"never"', "version": "1"})
"""Of a lease that exists: that it does not, and that it is of a version that it never had."""


class Lock(ABC):
    def __init__(self, file: Location, staging: Location, guarded: Location) -> None:
        self._file, self._staging, self._guarded = file, staging, guarded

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

    @contextmanager
    def held(self) -> Iterator[Self]:
        """With nothing of another driver's in staging, before or after."""
        make_folder(self._staging)
        self.acquire()
        try:
            self._clear_staging()
            yield self
        finally:
            with closing(self), suppress(OSError, JobError):
                self._clear_staging()

    def place(self, staged: Location, target: Location, *, is_new: bool = False) -> None:
        """Has no effect once another driver has taken over, however late it comes."""
        self.check()
        try:
            move(staged, target, is_new=is_new)
        except (FileNotFoundError, FileExistsError):
            self.check()  # which tells the likeliest cause
            raise

    def write(self, target: Location, data: bytes) -> None:
        put(staged := new_file_in(self._staging), data)
        sync(staged)
        self.place(staged, target)
        sync(target.parent)

    def _clear_staging(self) -> None:
        names = [info.base_name for info in list_folder(self._staging) if info.base_name.endswith(STAGED)]
        self.check()  # after the listing, so none of those is a later driver's
        for name in names:
            delete(self._staging / name)

    def _refusal(self) -> SpecError:
        return SpecError(
            f"Another submit is writing to {self._guarded}. Wait for it, or stop it with `batchinfer cancel`."
        )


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
            raise JobError(f"{self._file.parent} was deleted while the job ran.")

    def close(self) -> None:
        _flock(self._handle, "LOCK_UN")  # closing is not enough if the process has forked meanwhile
        self._handle.close()

    def is_held(self) -> bool:
        try:
            with suppress(FileNotFoundError), Path(self._file.path).open("rb") as file:
                _flock(file, "LOCK_SH")
        except BlockingIOError:
            return True
        return False


def _flock(file: Any, operation: str) -> None:
    import fcntl  # Windows lacks it, and must get as far as our message

    fcntl.flock(file, getattr(fcntl, operation) | fcntl.LOCK_NB)


class Lease(Lock):
    """It is written only if it is still as its writer last read it, so it has one owner at a time.

    A newcomer watches whether the lease still changes, so taking it over compares no two machines' clocks.
    """

    def acquire(self) -> None:
        self._owner, self._released = secrets.token_hex(12), threading.Event()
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
        for untrue in UNTRUE_CONDITIONS:
            if self._swap(untrue, {}):  # which frees the lease
                raise SpecError(
                    f"The store of {self._guarded} ignores the conditions on a write (If-Match and If-None-Match), so "
                    "two submits could double or lose rows. Upgrade the store, or write to a disk and copy the output."
                )
            self.check()  # MinIO hangs up after a refusal, and only a read is sent again for that
        self._heartbeat = threading.Thread(target=self._keep_renewing, daemon=True)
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
            raise JobError(f"Another submit has taken over {self._guarded}, so this one has stopped.")
        return version

    def _swap(self, version: Any, lease: dict[str, Any]) -> bool:
        """After False, only a read tells who won: a write whose answer was lost is sent again, and loses to itself."""
        with suppress(FileExistsError), self._file.in_store() as (store, key):
            store.put(key, json.dumps(lease).encode(), mode=version)
            return True
        return False

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 8):
            with suppress(OSError, JobError):
                self._swap(self._own_version(), self._claim())
