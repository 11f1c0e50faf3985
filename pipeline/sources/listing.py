"""From the paths in a job to its files and their format."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

import pyarrow.fs as pafs

from ..errors import SpecError
from ..rows.names import is_pattern
from ..storage.hub import dataset_files
from ..storage.locations import Location, utf8_path
from .formats import FORMATS, NEVER_CHANGES, Format, InputFile, format_of
from .tables import TABLES, Found


class Entry(NamedTuple):
    location: Location
    size: int
    mtime_ns: int
    parts: Sequence[str] = ()
    """Its path under the folder that was searched. Empty for a file that the user named."""
    version: str = ""


class Listing(NamedTuple):
    format: type[Format]
    files: list[InputFile]
    skipped: int
    corrections: dict[str, str]
    saved: str
    """Its folder, if it is a data set that Hugging Face saved."""


def list_input(paths: Sequence[str], format_name: str | None, exclude: Sequence[str]) -> Listing:
    if not paths:
        raise SpecError("input.path is an empty list.")
    excluded = [Location.parse(path) for path in exclude]
    roots, matched, walks = zip(*(_search(Location.parse(path), excluded) for path in paths), strict=True)
    entries = reached = list({entry.location: entry for each in matched for entry in each}.values())
    files = _by_format(entries, format_name)
    searched = {root for root, walk in zip(roots, walks, strict=True) if walk}
    found = Found(files, [entry.location for walk in walks for entry in walk], searched)
    corrections = {}
    for kind in TABLES:
        if left := kind(found, corrections):
            entries = [entry for entry in entries if not entry.parts or entry.location not in left]
            files = _by_format(entries, format_name)
    format = FORMATS[format_name] if format_name else _choose_format(files, paths)
    chosen = _select(entries, format)
    if not chosen:
        raise SpecError(f"There are no {format.name} files in {', '.join(paths)}. Check input.path and input.format.")
    for entry in chosen:
        if entry.location.is_local:
            utf8_path(entry.location.path)
    prefix = os.path.commonprefix([posixpath.join(str(root), "") for root in roots])  # noqa: RUF071
    folder = prefix[: prefix.rfind("/") + 1]
    is_saved = format.name == "arrow" and all(
        {root / "state.json", root / "dataset_dict.json"} & set(found.listed) for root in roots
    )
    saved = Location.parse(folder).real if is_saved else ""
    named = [InputFile(str(each.location).removeprefix(folder), *each[:3], version=each.version) for each in chosen]
    return Listing(format, named, len(reached) - len(chosen), corrections, saved)


def _search(location: Location, excluded: list[Location]) -> tuple[Location, list[Entry], list[Entry]]:
    """The folder at which a path starts, its files in name order, and every file of the folders that were entered.

    What exists is never taken as a pattern.
    """
    try:
        if location.scheme == "hf":
            return _search_hub(location)
        root, pattern = location, []
        while (info := root.info()).type == pafs.FileType.NotFound and is_pattern(root.path):
            root, pattern = root.parent, [root.name, *pattern]
        if info.is_file and not pattern:
            return root.parent, [Entry(root, info.size, info.mtime_ns)], []
        if info.type != pafs.FileType.Directory:
            raise SpecError(f"The input {location} does not exist.")
        walk = list(_walk_disk(root, pattern, excluded) if root.is_local else _walk_store(root, excluded))
        entries = [entry for entry in walk if _matches(entry.parts, pattern)]
    except OSError as error:
        raise SpecError(f"Cannot list the input {location}: {error}") from error
    if not entries:
        absent = "does not exist" if pattern else "holds no files"
        raise SpecError(f"The input {location} {'matches no files' if is_pattern(''.join(pattern)) else absent}.")
    return root, sorted(entries, key=lambda entry: entry.location.path), walk


def _search_hub(location: Location) -> tuple[Location, list[Entry], list[Entry]]:
    """A file's name is its path in the repository, whatever part of that is asked for."""
    parts = location.path.split("/")
    root, pattern = Location("hf", "/".join(parts[:3])), parts[3:]
    walk = [
        Entry(root / name, size, NEVER_CHANGES, name.split("/"), blob) for name, size, blob in dataset_files(root.path)
    ]
    if not (entries := [entry for entry in walk if _matches(entry.parts, pattern)]):
        raise SpecError(f"The input {location} matches no files.")
    return root, entries, []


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


def _by_format(entries: list[Entry], format_name: str | None) -> dict[str, list[Location]]:
    if format_name:
        return {format_name: [entry.location for entry in _select(entries, FORMATS[format_name])]}
    files = defaultdict(list)
    for entry in entries:
        if (format := format_of(entry.location.path)) and not _is_hidden(entry, format):
            files[format.name].append(entry.location)
    return dict(files)


def _choose_format(files: dict[str, list[Location]], paths: Sequence[str]) -> type[Format]:
    total = sum(map(len, files.values()))
    for name, own in files.items():
        if len(own) == total or (FORMATS[name].has_sidecars and len(own) > total / 2):
            return FORMATS[name]
    found = ", ".join(f"{len(own)} {name}" for name, own in files.items())
    problem = f"has files of several formats ({found})" if files else "has no file whose name tells its format"
    raise SpecError(f"The input {', '.join(paths)} {problem}. Set input.format to one of: {', '.join(FORMATS)}.")


def _select(entries: list[Entry], format: type[Format]) -> list[Entry]:
    """Named files, and those with the format's suffix. If none has it, those of no known format."""
    own = format_of(format.suffixes[0]) or format  # a dialect has the suffixes of its base
    visible = [
        (entry, own if entry.location.path.lower().endswith(format.suffixes) else format_of(entry.location.path))
        for entry in entries
        if not _is_hidden(entry, format)
    ]
    sought = own if any(found is own for _, found in visible) else None
    return [entry for entry, found in visible if found is sought or not entry.parts]


def _is_hidden(entry: Entry, format: type[Format]) -> bool:
    """A partition's folder, such as `_day=1`, is not."""
    return any(part.startswith(format.hidden_marks) and (part[0] == "." or "=" not in part) for part in entry.parts)
