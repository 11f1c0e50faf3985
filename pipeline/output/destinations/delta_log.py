"""A Delta table's log, with our progress in it as `txn` actions, which checkpoints, OPTIMIZE and VACUUM all keep."""

import json
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow.parquet as pq

from ...errors import JobError
from ...sources.tables import library
from ...sources.tables.delta import open_table
from ...storage import Location, Lock, list_folder, map_requests, read

OURS = "batchinfer"
"""Each commit of ours sets this entry to a random number, by which a driver knows another's commits from the user's."""
ATTEMPTS = 20
_LOG_FILE = re.compile(r"(\d{20})\.(?:json|(checkpoint)(?:\.\d{10}\.(\d{10})|\.[0-9a-f-]{36})?\.(?:parquet|json))")


class DeltaLog:
    def __init__(self, folder: Location) -> None:
        self._folder, self._log, self._version = folder, folder / "_delta_log", -1
        self.table: Any = None
        """deltalake's, unless there is no commit yet."""
        self.entries: dict[str, int] = {}
        self.turn, self.waiting = threading.Lock(), list[tuple[str, list[Any]]]()
        """The entries and files that come during a commit share the next."""

    def refresh(self) -> None:
        """Raises OSError."""
        checkpoints = self._checkpoints() if self.table is None else {}
        if checkpoints is None:
            return
        try:
            if self.table is None:
                self.table = open_table(self._folder)
            else:
                self.table.update_incremental()
        except library("deltalake.exceptions", "delta").DeltaError as error:
            raise OSError(f"cannot read its Delta log: {error}") from error
        latest = self.table.version()
        start = max((version for version in checkpoints if self._version < version <= latest), default=self._version)
        names = [*checkpoints.get(start, ()), *(f"{version:020}.json" for version in range(start + 1, latest + 1))]
        for found in map_requests(self._entries_in, names, is_local=self._folder.is_local):
            self.entries |= found
        self._version = latest

    def commit(self, lock: Lock, entries: Mapping[str, int], change: Callable[[Any], object]) -> bool:
        """`change` is given the commit's properties. False if it found nothing to commit.

        A commit succeeds only as the next one after those that we have read, so a stalled driver's comes to nothing.
        """
        kinds, errors = (library(f"deltalake.{name}", "delta") for name in ("transaction", "exceptions"))
        before, mark = self.entries.get(OURS), secrets.randbits(62)
        transactions = [kinds.Transaction(*each) for each in {**entries, OURS: mark}.items()]
        for attempts_left in reversed(range(ATTEMPTS)):
            lock.check()
            failure = None
            try:
                change(kinds.CommitProperties(max_commit_retries=0, app_transactions=transactions))
            except (errors.DeltaError, OSError) as error:
                failure, self.table = error, None  # it is opened anew, as its credentials may have expired
            self.refresh()
            if (found := self.entries.get(OURS)) not in (before, mark):
                raise JobError(f"Another submit has written to {self._folder}. Submit again to carry on.")
            if found == mark or not failure:
                return found == mark
            if not (attempts_left and isinstance(failure, errors.CommitFailedError | OSError)):
                raise OSError(f"Cannot commit to the Delta table {self._folder}: {failure}") from failure
        raise AssertionError

    def _checkpoints(self) -> dict[int, list[str]] | None:
        """The files of each that is whole. None if the log is empty."""
        matches = list(filter(None, (_LOG_FILE.fullmatch(info.base_name) for info in list_folder(self._log))))
        pieces = defaultdict[tuple[int, int], list[str]](list)
        for found in (found for found in matches if found[2]):
            pieces[int(found[1]), int(found[3] or 1)].append(found[0])
        return {version: own for (version, count), own in pieces.items() if len(own) >= count} if matches else None

    def _entries_in(self, name: str) -> dict[str, int]:
        return {each["appId"]: each["version"] for each in self._transactions(self._log / name) if each}

    def _transactions(self, file: Location) -> Iterator[Any]:
        if file.name.endswith(".parquet"):
            with file.fs.open_input_file(file.path) as source:
                yield from pq.ParquetFile(source).read(["txn"], use_threads=False).to_pydict().get("txn", ())
        elif (text := read(file)) is None:
            raise OSError(f"its Delta log lacks {file.name}")
        else:
            yield from (json.loads(line).get("txn") for line in text.splitlines() if b'"txn"' in line)
