"""From the paths in a job to its files and their format."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import SpecError
from ...storage.locations import Location, utf8_path
from ..formats import FORMATS, Format, InputFile, format_of
from ..tables import TABLES, Found
from .search import Entry, search


class Listing(NamedTuple):
    format: type[Format]
    files: list[InputFile]
    skipped: int
    corrections: dict[str, str]


def list_input(paths: Sequence[str], format_name: str | None, exclude: Sequence[str]) -> Listing:
    if not paths:
        raise SpecError("input.path is an empty list.")
    excluded = [Location.parse(path) for path in exclude]
    searches = [search(Location.parse(path), excluded) for path in paths]
    entries = reached = list({entry.location: entry for each in searches for entry in each.entries}.values())
    files = _by_format(entries, format_name)
    found = Found(files, [file for each in searches for file in each.seen], {s.root for s in searches if s.seen})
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
    root = _common_folder([str(each.root) for each in searches])
    named = [InputFile(str(entry.location).removeprefix(root), *entry[:3]) for entry in chosen]
    return Listing(format, named, len(reached) - len(chosen), corrections)


def _common_folder(folders: list[str]) -> str:
    prefix = os.path.commonprefix([posixpath.join(folder, "") for folder in folders])  # noqa: RUF071
    return prefix[: prefix.rfind("/") + 1]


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
    visible = [(entry, format_of(entry.location.path)) for entry in entries if not _is_hidden(entry, format)]
    own = format_of(format.suffixes[0])  # a dialect has the suffixes of its base
    sought = own if any(found is own for _, found in visible) else None
    return [entry for entry, found in visible if found is sought or not entry.parts]


def _is_hidden(entry: Entry, format: type[Format]) -> bool:
    """A partition's folder, such as `_day=1`, is not."""
    return any(part.startswith(format.hidden_marks) and (part[0] == "." or "=" not in part) for part in entry.parts)
