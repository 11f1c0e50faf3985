"""The files that one path leads to: a file, a folder or a glob."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

import pyarrow.fs as pafs

from ...errors import SpecError
from ...rows.names import is_pattern
from ...storage.locations import Location


class Entry(NamedTuple):
    location: Location
    size: int
    mtime_ns: int
    parts: Sequence[str] = ()
    """Its path under the folder that was searched. Empty for a file that the user named."""


class Search(NamedTuple):
    root: Location
    """The folder at which a path starts."""
    entries: list[Entry]
    """In name order."""
    seen: list[Location]
    """Every file of the folders that were entered. Empty for a file that the user named."""


def search(location: Location, excluded: list[Location]) -> Search:
    """What exists is never taken as a pattern."""
    try:
        root, pattern = location, []
        while (info := root.info()).type == pafs.FileType.NotFound and is_pattern(root.path):
            root, pattern = root.parent, [root.name, *pattern]
        if info.is_file and not pattern:
            return Search(root.parent, [Entry(root, info.size, info.mtime_ns)], [])
        if info.type != pafs.FileType.Directory:
            raise SpecError(f"The input {location} does not exist.")
        walk = list(_walk_disk(root, pattern, excluded) if root.is_local else _walk_store(root, excluded))
        entries = [entry for entry in walk if _matches(entry.parts, pattern)]
    except OSError as error:
        raise SpecError(f"Cannot list the input {location}: {error}") from error
    if not entries:
        problem = (
            "matches no files" if is_pattern("".join(pattern)) else "does not exist" if pattern else "holds no files"
        )
        raise SpecError(f"The input {location} {problem}.")
    return Search(root, sorted(entries, key=lambda entry: entry.location.path), [entry.location for entry in walk])


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches the path, or a folder on it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _walk_store(root: Location, excluded: list[Location]) -> Iterator[Entry]:
    prefixes = tuple(f"{folder.path}/" for folder in excluded if folder.scheme == root.scheme)
    for info in root.fs.get_file_info(pafs.FileSelector(root.path, recursive=True)):
        if info.is_file and not info.path.startswith(prefixes):
            parts = info.path[len(root.path) + 1 :].split("/")
            yield Entry(Location(root.scheme, info.path), info.size, info.mtime_ns, parts)


def _walk_disk(root: Location, pattern: list[str], excluded: list[Location]) -> Iterator[Entry]:
    """Arrow's own listing would leave out broken links without a word, and enter folders that cannot match."""
    fixed_depth = list(takewhile("**".__ne__, pattern))

    def walk(folder: str, above: tuple[str, ...], closed: set[str]) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in closed or not all(map(fnmatchcase, above, fixed_depth)):
            return
        for child in list(os.scandir(folder)):
            parts = (*above, child.name)
            if child.is_dir():
                yield from walk(child.path, parts, closed | {real})
            else:
                stat = child.stat(follow_symlinks=child.is_file())
                yield Entry(Location("", child.path), stat.st_size, stat.st_mtime_ns, parts)

    return walk(root.path, (), {os.path.realpath(folder.path) for folder in excluded if folder.is_local})
