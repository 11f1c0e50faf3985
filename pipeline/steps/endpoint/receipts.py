"""Answers that have been paid for, kept with the job's state until their rows are published.

Each attempt at a shard writes files under its own name. If it fails, or its run ends first, later attempts read them.
"""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...storage import Location, delete, list_folder, make_folder, put, read
from ..steward import Question, Stakes, Steward


@dataclass
class Pass:
    """The brief for one shard."""

    concurrency: int
    workers: int = 1
    folder: Location | None = None
    unpublished: frozenset[str] = frozenset()
    """The names of the attempts whose answers may be needed."""
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    files: int = 0


class Receipts(Steward):
    def __init__(self, concurrency: int) -> None:
        self._concurrency, self._workers = concurrency, 1
        self._folder, self._unpublished = None, set[str]()

    def begin(self, folder: Location, *, afresh: bool) -> None:
        self._folder = folder / "answers"
        if afresh:
            self.end()
        self._unpublished = {info.base_name.partition("-")[0] for info in list_folder(self._folder)}

    def end(self) -> None:
        for info in list_folder(self._folder) if self._folder else ():
            delete(self._folder / info.base_name)  # pyright: ignore[reportOptionalOperand]

    def question(self, stakes: Stakes) -> Question | None:
        self._workers = stakes.workers

    def brief(self, seconds: float, *, again: bool) -> Pass:
        return Pass(self._concurrency, self._workers, self._folder, frozenset(self._unpublished))

    def take_back(self, brief: Pass, *, died: bool) -> None:
        self._unpublished.add(brief.name)

    def count(self, brief: Pass) -> None:
        self._unpublished.discard(brief.name)
        for number in range(brief.files) if brief.folder else ():
            with suppress(OSError):
                delete(_file(brief, number))


class Wallet:
    """A worker's side: the answers that it knows, by the digest of what was asked."""

    def __init__(self) -> None:
        self._brief, self._recalled = Pass(0), dict[str, dict[str, Any]]()
        self._own, self._unsaved = dict[str, Any](), list[tuple[str, Any]]()

    def use(self, brief: Pass) -> None:
        if brief.name == self._brief.name:
            return
        self._brief, self._own = brief, {}
        known = {name: each for name, each in self._recalled.items() if name in brief.unpublished}
        self._recalled = {name: {} for name in brief.unpublished} | known
        for info in list_folder(brief.folder) if brief.folder and len(known) < len(self._recalled) else ():
            if brief.folder and (name := info.base_name.partition("-")[0]) in brief.unpublished and name not in known:
                with suppress(ValueError):  # it was cut short, or has just been deleted
                    self._recalled[name].update(json.loads(read(brief.folder / info.base_name) or ""))

    def find(self, key: str, is_good: Callable[[Any], bool]) -> Any:
        """An earlier attempt's answer serves only if it is good, since the server may have been put right."""
        if key in self._own:
            return self._own[key]
        return next((each[key] for each in self._recalled.values() if key in each and is_good(each[key])), None)

    def add(self, key: str, answer: Any) -> None:
        self._own[key] = answer
        self._unsaved.append((key, answer))

    def save(self) -> None:
        """`add` may be called meanwhile."""
        brief, count = self._brief, len(self._unsaved)
        if count and brief.folder:
            with suppress(OSError):  # the answers themselves are not at stake
                make_folder(brief.folder)
                brief.files += 1
                put(_file(brief, brief.files - 1), json.dumps(dict(self._unsaved[:count])).encode())
        del self._unsaved[:count]


def _file(brief: Pass, number: int) -> Location:
    assert brief.folder
    return brief.folder / f"{brief.name}-{number}.json"
