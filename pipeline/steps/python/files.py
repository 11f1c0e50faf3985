"""The files that a Python step's arguments name. They are in the fingerprint, so that new weights are noticed."""

import hashlib
import json
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ...errors import SpecError
from ...rows.names import listed
from ...storage import REMOTE_THREADS, Location, digest
from ..watch import OwnFiles, Watch

MAX_ENTRIES = 10_000  # of a folder, which is followed level by level while its entries are no more than this
MAX_READ_BYTES = 1 << 30  # of what one argument names. More is known by sizes and times.
NOT_DATA = (".*", "__pycache__")
NOT_DATA_BESIDE_A_JOB = (*NOT_DATA, "*.yaml", "*.yml", "*.py", "*.ipynb", "*.log", "*.out", "*.err")
# The record maps each name to a digest, or to one of these.
IGNORED, MAY_GROW = "ignored", "may grow"
EXEMPT = "If it does not affect the scores, list it under the step's `run: {ignore_files: [...]}`."


class _File(NamedTuple):
    location: Location
    size: int
    stamp: str
    """Its time of modification or, in a store, its ETag."""


class StepFiles(Watch):
    def __init__(
        self, target: Any, arguments: Mapping[str, Any], ignore: Sequence[str], folder: str, own: OwnFiles
    ) -> None:
        self._folder, self._inputs = folder, own.inputs
        self._ours = [_real(own.output), _real(own.state)]
        self._beside = [_real(Location.parse(folder)), self._ours[0].parent]
        everyones = [_real(Location.parse(path)) for path in (tempfile.gettempdir(), os.path.expanduser("~"))]  # noqa: PTH111
        self._landmarks = [*self._beside, *everyones]
        self._ignored = list(map(self._name, ignore))
        names = set(map(self._name, _texts([_held_by(target), arguments], set())))
        self._marks = self._marks_of([name for name in sorted(names) if not _among(name, self._ignored)])
        self.record = json.dumps(self._marks, sort_keys=True) if self._marks else ""

    def change(self, recorded: str) -> str | None:
        old, new = json.loads(recorded or "{}"), self._marks

        def matters(name: str) -> bool:
            is_welcome = name not in old and new.get(posixpath.dirname(name) or ".") == MAY_GROW
            is_no_file = {old.get(name), new.get(name)} <= {None, IGNORED, MAY_GROW}
            return not (is_no_file or is_welcome or _among(name, self._ignored))

        names = [name for name in sorted(old | new) if old.get(name) != new.get(name) and matters(name)]
        told = [f"{n} {'is new' if n not in old else 'has changed' if n in new else 'has gone'}" for n in names]
        return f"{listed(told, 5)}. {EXEMPT}" if told else None

    @cached_property
    def _input_paths(self) -> set[str]:
        return {str(file.location) for file in self._inputs}

    def _marks_of(self, names: list[str]) -> dict[str, str]:
        with ThreadPoolExecutor(REMOTE_THREADS) as threads:
            remote = threads.map(self._digests, [name for name in names if "://" in name])
            found = chain(remote, (self._digests(name) for name in names if "://" not in name))
            return dict(chain.from_iterable(each.items() for each in found)) | dict.fromkeys(self._ignored, IGNORED)

    def _name(self, text: str) -> str:
        """One spelling for the ways to write a path."""
        text = text.removeprefix("file://")
        if "://" in text:
            return text.rstrip("/")
        path = Path(os.path.normpath(os.path.expanduser(text)))  # noqa: PTH111 (Path's raises for an unknown user)
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _digests(self, name: str) -> dict[str, str]:
        """A step may take a relative path from the job's folder or from the current one, so both count."""
        digests: dict[str, set[str]] = {}
        for place in self._places(name):
            try:
                files = {_joined(name, below): file for below, file in self._files_at(place).items()}
                files = {name: file for name, file in files.items() if not _among(name, self._ignored)}
                reads = place.is_local and sum(file.size for file in files.values()) <= MAX_READ_BYTES
                for each, file in files.items():
                    digests.setdefault(each, set()).add(_digest(file, reads))
            except OSError as error:
                raise SpecError(f"Cannot look at {place}, which a Python step is given: {error}\n{EXEMPT}") from error
            if _real(place) in self._beside:
                digests[name] = {MAY_GROW}
        return {name: " ".join(sorted(found)) for name, found in digests.items()}

    def _places(self, name: str) -> set[Location]:
        places = set()
        for path in [name] if "://" in name else filter(os.path.exists, (name, posixpath.join(self._folder, name))):
            with suppress(SpecError):  # as for https://
                places.add(Location.parse(path))
        return places

    def _files_at(self, place: Location) -> dict[str, _File]:
        """By their paths below it. Where a job or its output lies, much else comes and goes."""
        real = _real(place)
        if any(_holds(ours, real) for ours in self._ours) or real.path.startswith(("/proc", "/sys")):
            return {}
        if file := _file(place):
            return {"": file}
        is_beside = real in self._beside
        if not is_beside and any(_holds(real, landmark) for landmark in self._landmarks):
            return {}
        files, level, room = {}, [""], MAX_ENTRIES
        while level:
            listings = (_listing(place / below if below else place, below) for below in level)
            entries = dict(islice(chain.from_iterable(listings), room + 1))
            if (room := room - len(entries)) < 0:
                break
            junk = NOT_DATA_BESIDE_A_JOB if is_beside else NOT_DATA
            entries = {below: file for below, file in entries.items() if not _among(posixpath.basename(below), junk)}
            files |= {below: f for below, f in entries.items() if f and str(f.location) not in self._input_paths}
            level = [] if is_beside else [below for below, file in entries.items() if file is None]
        return files


def _texts(value: Any, seen: set[int]) -> Iterator[str]:
    """Those that could be paths."""
    if isinstance(value, str | os.PathLike):
        if (text := os.fsdecode(value)) and "\0" not in text:
            yield text
    elif not isinstance(value, int | float | bytes | None) and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, Mapping):
            items = chain(value.keys(), value.values())
        else:
            items = value if isinstance(value, list | tuple | set | frozenset) else _held_by(value)
        for item in items:
            yield from _texts(item, seen)


def _held_by(value: Any) -> Iterable[Any]:
    """The arguments that an object was made with, as far as it keeps them."""
    match value:
        case partial():
            return [*value.args, *value.keywords.values()]
        case MethodType():
            return _held_by(value.__self__)
        case type() | FunctionType() | ModuleType():
            return []
    return list(getattr(value, "__dict__", {}).values())


def _file(location: Location) -> _File | None:
    if location.is_local:
        path = Path(location.path)
        return _File(location, path.stat().st_size, str(path.stat().st_mtime_ns)) if path.is_file() else None
    with suppress(FileNotFoundError, IsADirectoryError), location.in_store() as (store, key):
        found = store.head(key)
        return _File(location, found["size"], str(found["e_tag"]))
    return None


def _listing(folder: Location, prefix: str) -> Iterator[tuple[str, _File | None]]:
    """Lazily, as it may be huge. None stands for a folder. A store has none, and gives all that lies below."""
    if folder.is_local:
        with suppress(PermissionError, FileNotFoundError, NotADirectoryError), os.scandir(folder.path) as entries:
            yield from ((posixpath.join(prefix, entry.name), _file(folder / entry.name)) for entry in entries)
    elif "/" in folder.path:
        with folder.in_store() as (store, key):
            for found in chain.from_iterable(store.list(key)):
                below = found["path"].removeprefix(f"{key}/")
                yield below, _File(folder / below, found["size"], str(found["e_tag"]))


def _digest(file: _File, reads: bool) -> str:
    if reads:
        with suppress(PermissionError), Path(file.location.path).open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:16]
    return digest(f"{file.size} {file.stamp}")[:16]


def _among(name: str, patterns: Iterable[str]) -> bool:
    return any(
        pattern in (name, ".") or name.startswith(f"{pattern}/") or fnmatchcase(name, pattern) for pattern in patterns
    )


def _joined(name: str, below: str) -> str:
    return posixpath.join(name, below).removeprefix("./") if below else name


def _holds(folder: Location, other: Location) -> bool:
    return f"{other}/".startswith(f"{str(folder).rstrip('/')}/")


def _real(location: Location) -> Location:
    return Location("", os.path.realpath(location.path)) if location.is_local else location
