"""Which of the input's files are the ones that an earlier run knew, though the root or the data may have moved."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import JobError
from ..sources import NEVER_CHANGES, Dataset, InputFile, Layout, Span
from ..storage import REMOTE_THREADS, digest_ends, is_passing, is_same_time

MOST_SAMPLES = 32
"""Of the files that one run meets for the first time."""


class Stamp(NamedTuple):
    """How a file, or some of its rows, is known from one run to the next."""

    name: str
    """Its path under the input root."""
    size: int
    mtime_ns: int
    place: str = ""
    """Its URI, or its path with no links in it. Format 1 did not record it."""
    sample: str = ""
    """For some files, a digest of their two ends. It tells a moved data set from another with the same names."""
    version: str = ""
    """Of a table's file: what else decides its rows, such as its deletes."""
    rows: str = ""
    """Which of them it stands for, `packed`, unless that is all."""
    extent: Sequence[Any] = ()
    """Boxes that hold those rows, as JSON. With none, only the file's name tells."""

    def is_as(self, other: "Stamp") -> bool:
        return (self.size, self.version) == (other.size, other.version) and is_same_time(self.mtime_ns, other.mtime_ns)


def stamps_of(dataset: Dataset, used: Collection[str]) -> list[Stamp]:
    """A file has also changed if the name of a column that is `used` has passed to another of its columns."""
    real_folder = cache(lambda folder: os.path.realpath(folder + "/").rstrip("/"))

    def place(file: InputFile) -> str:
        if file.mtime_ns == NEVER_CHANGES:
            return f"{dataset.place}/{file.name}"
        if not file.location.is_local:
            return str(file.location)
        if os.path.islink(file.location.path):  # noqa: PTH114 (there may be millions)
            return os.path.realpath(file.location.path)
        folder, _, name = file.location.path.rpartition("/")
        return f"{real_folder(folder)}/{name}"

    return [
        Stamp(file.name, file.size, file.mtime_ns, place(file), "", dataset.version_of(file, used))
        for file in dataset.files
    ]


def with_samples(stamps: list[Stamp], files: dict[int, InputFile]) -> list[Stamp]:
    """`files` has those to choose among, by their number."""
    numbers = list(files)[:: -(-len(files) // MOST_SAMPLES) or 1]
    samples = _samples({number: files[number] for number in numbers})
    return [stamp._replace(sample=samples[n]) if n in samples else stamp for n, stamp in enumerate(stamps)]


def recognize(
    known: list[Stamp], found: list[Stamp], files: Sequence[InputFile]
) -> tuple[list[Stamp], list[list[int]]]:
    """The `known` where they now lie; and for each of `files`, which are the `found`, the numbers that it has had."""
    stamps, by_file = list(known), defaultdict(list)
    for number, old in enumerate(known):
        by_file[old.place, old.name].append(number)
    groups = list(by_file.values())
    latest = [known[max(group, key=lambda n: (known[n].mtime_ns, known[n].sample))] for group in groups]
    matches = _match(latest, found, files)
    numbers = [groups[matches[at]] if at in matches else [] for at in range(len(found))]
    for new, own in zip(found, numbers, strict=True):
        for number in (number for number in own if known[number][:4] != new[:4]):
            time = new.mtime_ns if known[number].is_as(new) else known[number].mtime_ns
            stamps[number] = known[number]._replace(name=new.name, place=new.place, mtime_ns=time)
    return stamps, numbers


def _match(known: list[Stamp], found: list[Stamp], files: Sequence[InputFile]) -> dict[int, int]:
    """For each of the `found` that is one of the `known`, its number there."""
    numbers: dict[int, int] = {}

    def pairs(*fields: str) -> dict[int, int]:
        taken = set(numbers.values())
        free = {tuple(getattr(old, f) for f in fields): n for n, old in enumerate(known) if n not in taken}
        keys = ((at, tuple(getattr(new, f) for f in fields)) for at, new in enumerate(found) if at not in numbers)
        return {at: free.pop(key) for at, key in keys if key in free}

    numbers |= pairs("place", "name")  # two links may lead to one place
    numbers |= pairs("place")
    namesakes = pairs("name")
    if _has_moved([(known[number], found[at], files[at]) for at, number in namesakes.items()]):
        numbers |= namesakes
    return numbers


def find_renamed(gone: list[Stamp], new: list[InputFile]) -> tuple[Stamp, InputFile] | None:
    """A file that has gone, and a new one that by all signs is the same."""
    by_signs = defaultdict(list)
    for old in gone:
        by_signs[old.size, old.mtime_ns // 10**9].append(old)
    for file in (file for file in new if file.mtime_ns != NEVER_CHANGES):
        near = by_signs[file.size, file.mtime_ns // 10**9]
        twins = [old for old in near if is_same_time(old.mtime_ns, file.mtime_ns)]
        samples = ["", _sample(file)] if twins and file.size else []
        if old := next((old for old in twins if old.sample in samples), None):
            return old, file
    return None


def check_unchanged(layout: Layout, scored: list[Span]) -> None:
    """A file that was rewritten while it was read may have given some rows of each version."""

    def check(file: InputFile) -> None:
        info = file.location.info()
        if info.size != file.size or not is_same_time(info.mtime_ns, file.mtime_ns):
            raise JobError(f"{file.name} changed while the job ran. Submit again to score it as it now is.")

    files = [layout.files[number] for number in {number for span in scored for number in span.files}]
    files = [file for file in files if file.mtime_ns != NEVER_CHANGES]
    with ThreadPoolExecutor(REMOTE_THREADS) as threads:
        # An image in a store is read in one request, and may have been forbidden.
        list(threads.map(check, (file for file in files if not file.location.is_local and file.rows != 1)))
    list(map(check, (file for file in files if file.location.is_local)))


def _has_moved(namesakes: list[tuple[Stamp, Stamp, InputFile]]) -> bool:
    """Whether the files that have left their places are those which now have their names elsewhere."""
    if any(old.mtime_ns == NEVER_CHANGES and old.is_as(new) for old, new, _ in namesakes):
        return True
    sampled = {at: file for at, (old, new, file) in enumerate(namesakes) if old.sample and old.size == new.size}
    samples = _samples(sampled)
    differing = {at for at, sample in samples.items() if sample != namesakes[at][0].sample}
    if any(namesakes[at][0].is_as(namesakes[at][1]) for at in differing):
        return False  # sizes and times mean nothing here
    if samples and not differing and all(old.size == new.size for old, new, _ in namesakes):
        return True  # even if copying gave them new times
    changed = [old for old, new, _ in namesakes if not old.is_as(new)]
    if not any(old.place for old, _, _ in namesakes):
        return len(changed) < len(namesakes)
    may_remain = any(not old.place.startswith("/") or Path(old.place).exists() for old in changed)
    return 2 * len(changed) <= len(namesakes) and not may_remain


def _samples(files: dict[int, InputFile]) -> dict[int, str]:
    with ThreadPoolExecutor(MOST_SAMPLES) as threads:
        return dict(zip(files, threads.map(_sample, files.values()), strict=True))


def _sample(file: InputFile) -> str:
    try:
        return "" if file.mtime_ns == NEVER_CHANGES else digest_ends(file.location, file.size)
    except OSError as error:
        if is_passing(error):
            raise
        return ""  # an image that cannot be read is only a rejected row
