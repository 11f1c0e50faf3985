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

from ...errors import SpecError
from ...storage.locations import Location, utf8_path
from ..formats.format import COMPRESSIONS, FORMATS, Format, InputFile, is_pattern
from ..formats.images import Images
from ..formats.parquet import Parquet
from ..tables.lakes import leftovers, refuse_tables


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


@dataclass(frozen=True)
class Listing:
    format: type[Format]
    files: list[InputFile]
    skipped: int
    corrections: dict[str, str]


def list_input(paths: Sequence[str], format_name: str | None, exclude: Sequence[str]) -> Listing:
    if not paths:
        raise SpecError("input.path is an empty list.")
    excluded = [Location.parse(path) for path in exclude]
    searches = [_search(Location.parse(path), excluded) for path in paths]
    found = list({entry.location: entry for search in searches for entry in search.entries}.values())
    seen = [file for search in searches for file in search.seen]
    if format_name in (None, Parquet.name):
        refuse_tables(_parquet_files(found, format_name), seen, {search.root for search in searches if search.seen})
    left = leftovers(seen)
    entries = [entry for entry in found if not entry.parts or entry.location not in left] if left else found
    format = FORMATS[format_name] if format_name else _choose_format(entries, paths)
    chosen = _select(entries, format)
    if not chosen:
        raise SpecError(f"There are no {format.name} files in {', '.join(paths)}. Check input.path and input.format.")
    for entry in chosen:
        if entry.location.is_local:
            utf8_path(entry.location.path)
    root = _common_folder([str(search.root) for search in searches])
    files = [InputFile(str(entry.location).removeprefix(root), *entry[:3]) for entry in chosen]
    has_cache = format.name == "arrow" and any(file.name.endswith(".arrow") for file in left)
    corrections = {"Hugging Face folder": "only the saved rows are now read, not cache files"} if has_cache else {}
    return Listing(format, files, len(found) - len(chosen), corrections)


def _parquet_files(entries: list[Entry], format_name: str | None) -> list[Location]:
    recognize = _recognizer()
    chosen = _select(entries, Parquet) if format_name else [entry for entry in entries if recognize(entry) is Parquet]
    return [entry.location for entry in chosen if not _is_hidden(entry, Parquet)]


def _common_folder(folders: list[str]) -> str:
    prefix = os.path.commonprefix([posixpath.join(folder, "") for folder in folders])  # noqa: RUF071
    return prefix[: prefix.rfind("/") + 1]


def _search(location: Location, excluded: list[Location]) -> Search:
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


def _is_hidden(entry: Entry, format: type[Format]) -> bool:
    """Writers mark their own files with a dot or an underscore. But cameras name photos `_DSC0001.JPG`."""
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
