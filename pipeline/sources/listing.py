"""From the paths in a job to its files and their format."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

import pyarrow.fs as pafs

from ..errors import SpecError
from ..storage import Location, utf8_path
from .format import COMPRESSIONS, FORMATS, Format, InputFile, is_pattern
from .formats.images import Images


class Entry(NamedTuple):
    location: Location
    size: int
    mtime_ns: int
    parts: Sequence[str] = ()
    """Its path under the folder that was searched. Empty for a file that the user named."""


@dataclass(frozen=True)
class Listing:
    format: type[Format]
    files: list[InputFile]
    skipped: int


def list_input(paths: Sequence[str], format_name: str | None, exclude: Sequence[str]) -> Listing:
    if not paths:
        raise SpecError("input.path is an empty list.")
    excluded = [Location.parse(path) for path in exclude]
    searches = [_search(Location.parse(path), excluded) for path in paths]
    entries = list({entry.location: entry for _, found in searches for entry in found}.values())
    format = FORMATS[format_name] if format_name else _choose_format(entries, paths)
    chosen = _select(entries, format)
    if not chosen:
        raise SpecError(f"There are no {format.name} files in {', '.join(paths)}. Check input.path and input.format.")
    for entry in chosen:
        if entry.location.is_local:
            utf8_path(entry.location.path)
    root = _common_folder([str(root) for root, _ in searches])
    files = [InputFile(str(entry.location).removeprefix(root), *entry[:3]) for entry in chosen]
    return Listing(format, files, len(entries) - len(chosen))


def _common_folder(folders: list[str]) -> str:
    prefix = os.path.commonprefix([posixpath.join(folder, "") for folder in folders])  # noqa: RUF071
    return prefix[: prefix.rfind("/") + 1]


def _search(location: Location, excluded: list[Location]) -> tuple[Location, list[Entry]]:
    """The folder at which a path starts, and its files in name order. What exists is never taken as a pattern."""
    try:
        root, pattern = location, []
        while (info := root.info()).type == pafs.FileType.NotFound and is_pattern(root.path):
            root, pattern = root.parent, [root.name, *pattern]
        if info.is_file and not pattern:
            return root.parent, [Entry(root, info.size, info.mtime_ns)]
        if info.type != pafs.FileType.Directory:
            raise SpecError(f"The input {location} does not exist.")
        walk = _walk_disk(root, pattern, excluded) if root.is_local else _walk_store(root, excluded)
        entries = [entry for entry in walk if _matches(entry.parts, pattern)]
    except OSError as error:
        raise SpecError(f"Cannot list the input {location}: {error}") from error
    if not entries:
        problem = (
            "matches no files" if is_pattern("".join(pattern)) else "does not exist" if pattern else "holds no files"
        )
        raise SpecError(f"The input {location} {problem}.")
    return root, sorted(entries, key=lambda entry: entry.location.path)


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


def _is_hidden(entry: Entry, format: type[Format]) -> bool:
    """Writers mark their own files with a dot or an underscore. But cameras name photos `_DSC0001.JPG`."""
    if "_delta_log" in entry.parts:
        raise SpecError(
            f"{entry.location} is part of a Delta table, whose folder also holds deleted rows. "
            "Export the table, or list its current files in input.path."
        )
    marks = "." if format is Images else (".", "_")
    return any(part.startswith(marks) and (part[0] == "." or "=" not in part) for part in entry.parts)


def _recognizer() -> Callable[[Entry], type[Format] | None]:
    by_suffix = {
        suffix + compression: format
        for format in FORMATS.values()
        for suffix in format.suffixes
        for compression in ("", *(COMPRESSIONS if format.compressible else ()))
    }

    def recognize(entry: Entry) -> type[Format] | None:
        rest, dot, last = entry.location.path.lower().rpartition(".")
        return by_suffix.get(dot + last) or by_suffix.get(rest[rest.rfind(".") :] + dot + last)

    return recognize


def _choose_format(entries: list[Entry], paths: Sequence[str]) -> type[Format]:
    recognize = _recognizer()
    counts = Counter(format for entry in entries if (format := recognize(entry)) and not _is_hidden(entry, format))
    if counts[Images] > counts.total() / 2:  # tables among images are their labels or notes
        return Images
    if len(counts) == 1:
        return next(iter(counts))
    found = ", ".join(f"{count} {format.name}" for format, count in counts.items())
    problem = f"has files of several formats ({found})" if counts else "has no file whose name tells its format"
    raise SpecError(f"The input {', '.join(paths)} {problem}. Set input.format to one of: {', '.join(FORMATS)}.")


def _select(entries: list[Entry], format: type[Format]) -> list[Entry]:
    """Files that were named, and those found with the format's suffix. If none has it, those of no known format."""
    recognize = _recognizer()
    visible = [(entry, recognize(entry)) for entry in entries if not _is_hidden(entry, format)]
    sought = format if any(found is format for _, found in visible) else None
    return [entry for entry, found in visible if found is sought or not entry.parts]
