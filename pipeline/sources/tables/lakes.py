"""Folders that are more than their files, as a log or a manifest says which of those hold the rows."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from ...errors import SpecError
from ...storage.locations import Location, is_passing

LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
ICEBERG_METADATA = re.compile(
    r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|([0-9a-f-]{36}-m\d+|snap-\d+-\d+-[0-9a-f-]{36})\.avro"
)
FIRST_NAMES = 100
REMOTE_THREADS = 32


def refuse_tables(files: list[Location], listed: Iterable[Location], searched: set[Location]) -> None:
    """Refuse Parquet `files` that lie in a table.

    A store is asked only about the folders above those that were `searched`, of which every file is `listed`.
    """
    real = (Location("", os.path.realpath(file.path)) for file in files if file.is_local)
    folders = {folder for parent in {file.parent for file in (*files, *real)} for folder in _above(parent)}
    unknown = sorted((each for each in folders if each.is_local or searched.isdisjoint(_above(each))), key=str)
    with ThreadPoolExecutor(REMOTE_THREADS) as threads:
        looked_at = (map if all(each.is_local for each in unknown) else threads.map)(_kind_of, unknown)
        found = [*zip(unknown, looked_at, strict=True), *_tables_among(listed)]
    for table, kind in found:
        if kind and table in folders:
            raise SpecError(
                f"The input has files of {table}, which is {kind} table. Its files also hold deleted and replaced "
                "rows, and batchinfer does not read its log. Export the table as plain Parquet, and score that."
            )


def _above(folder: Location) -> list[Location]:
    """It and the folders that it is in, up to its bucket or the disk's root."""
    parent = folder.parent
    return [folder, *(_above(parent) if parent.path and parent != folder else ())]


def _tables_among(files: Iterable[Location]) -> Iterator[tuple[Location, str]]:
    for file in files:
        for log, kind in LOGS.items():
            if f"/{log}/" in file.path:
                yield Location(file.scheme, file.path.partition(f"/{log}/")[0]), kind
        if "/metadata/" in file.path and file.parent.name == "metadata" and ICEBERG_METADATA.fullmatch(file.name):
            yield file.parent.parent, "an Iceberg"


def _kind_of(folder: Location) -> str | None:
    for log, kind in LOGS.items():
        if _first_names(folder / log):
            return kind
    return "an Iceberg" if any(map(ICEBERG_METADATA.fullmatch, _first_names(folder / "metadata"))) else None


def _first_names(folder: Location) -> list[str]:
    """With one request, however many there are. None where a policy ends at the input's own folder."""
    try:
        if folder.is_local:
            with os.scandir(folder.path) as children:
                return [child.name for child in islice(children, FIRST_NAMES)]
        with folder.in_store() as (store, key):
            page = next(iter(store.list(key, chunk_size=FIRST_NAMES)), [])
        return [each["path"].removeprefix(f"{key}/") for each in page]
    except OSError as error:
        if is_passing(error) and "403 Forbidden" not in str(error):
            raise SpecError(f"Cannot tell whether the input is part of a table at {folder.parent}: {error}") from error
        return []


def leftovers(files: Collection[Location]) -> set[Location]:
    """The files of Hugging Face data sets that are not their rows: manifests, what `map` has cached, old shards."""
    manifests = [file for file in files if file.path.endswith(("/dataset_info.json", "/dataset_dict.json"))]
    if not manifests:
        return set()
    files = set(files)
    arrows = {file.parent for file in files if file.path.endswith(".arrow")}
    saved = {file.parent for file in manifests if file.name == "dataset_info.json"} & arrows
    names = {folder: _saved_files(folder) if folder / "state.json" in files else None for folder in saved}
    left = {file for file in manifests if file.name == "dataset_dict.json"}
    for manifest in left:
        splits = _read_manifest(manifest).get("splits", [])
        names |= {folder: [] for folder in saved if folder.parent == manifest.parent and folder.name not in splits}
    for file in (file for file in files if file.parent in saved):
        data = names[file.parent]
        if file.name not in data if data is not None else re.fullmatch(r"cache-.*|dataset_info\.json", file.name):
            left.add(file)
    for folder, data in names.items():
        if missing := next((name for name in data or () if folder / name not in files), None):
            raise SpecError(f"The Hugging Face data set {folder} lacks {missing}, which its state.json lists.")
    return left


def _saved_files(folder: Location) -> list[str] | None:
    state = _read_manifest(folder / "state.json")
    if state.get("_indices_data_files") or state.get("_indices_files"):
        raise SpecError(
            f"The Hugging Face data set {folder} selects its rows with indices, which batchinfer does not read. "
            "Save it again after flatten_indices()."
        )
    try:
        return [file["filename"] for file in state["_data_files"]]
    except (KeyError, TypeError):
        return None


def _read_manifest(file: Location) -> dict:
    try:
        with file.fs.open_input_file(file.path) as source:
            return dict(json.loads(source.read(64 << 20)))
    except (OSError, ValueError, TypeError) as error:
        raise SpecError(f"Cannot read {file}, which tells the files of a Hugging Face data set: {error}") from error
