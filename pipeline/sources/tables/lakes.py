"""Telling a table by its log. Its Parquet files are refused, unless the table is read as a whole."""

import os
import re
from itertools import islice, product

from ...errors import SpecError
from ...storage import Location, is_passing, map_requests
from .table import Found, table

ICEBERG_METADATA = re.compile(
    r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|([0-9a-f-]{36}-m\d+|snap-\d+-\d+-[0-9a-f-]{36})\.avro"
)
LOGS = {
    "a Delta": ("_delta_log", re.compile(".*")),
    "a Hudi": (".hoodie", re.compile(".*")),
    "an Iceberg": ("metadata", ICEBERG_METADATA),
}
"""The folder that holds each kind's log, and the names in it that prove the kind."""
FIRST_NAMES = 100


@table
def refuse_lakes(found: Found, corrections: dict[str, str]) -> list[Location]:
    """A store is asked only about the folders above those that were searched: the rest are listed."""
    files = [file for file in found.files.get("parquet", []) if file.scheme != "hf"]
    parents = {file.parent for file in files}
    links = (file for file in files if file.is_local and os.path.islink(file.path))  # noqa: PTH114 (Path is slower)
    parents |= {Location("", os.path.realpath(each.path)) for each in parents if each.is_local}
    parents |= {Location("", os.path.realpath(link.path)).parent for link in links}
    folders = {folder for parent in parents for folder in _above(parent)}
    unknown = sorted((each for each in folders if each.is_local or found.searched.isdisjoint(_above(each))), key=str)
    looked_at = map_requests(_kind_of, unknown, is_local=all(each.is_local for each in unknown))
    tables = list(zip(unknown, looked_at, strict=True))
    for (kind, (log, proof)), file in product(LOGS.items(), found.listed if files else []):
        path, is_in_log, name = file.path.rpartition(f"/{log}/")
        if is_in_log and proof.fullmatch(name):
            tables.append((Location(file.scheme, path), kind))
    for folder, kind in tables:
        if kind and folder in folders:
            advice = "Export it as plain Parquet" if "Hudi" in kind else "Name the table alone, with input.where"
            raise SpecError(
                f"The input has files of {folder}, which is {kind} table. Its files also hold deleted and replaced "
                f"rows. {advice}."
            )
    return []


def location_of(uri: str) -> Location | None:
    """Also as Hadoop spells it. None for any other kind of URI."""
    uri = re.sub(r"^(?:abfss?|wasbs?)://([^@/]+)(?:@[^/]+)?", r"az://\1", re.sub(r"^s3[an]://", "s3://", uri))
    uri = re.sub(r"^file:(//)?(?=/)", "", uri)
    return Location.parse(uri) if "://" not in uri or uri.startswith(("s3://", "gs://", "az://")) else None


def _above(folder: Location) -> list[Location]:
    """It and the folders that it is in, up to its bucket or the disk's root."""
    parent = folder.parent
    return [folder, *(_above(parent) if parent.path and parent != folder else ())]


def _kind_of(folder: Location) -> str | None:
    kinds = (kind for kind, (log, proof) in LOGS.items() if any(map(proof.fullmatch, first_names(folder / log))))
    return next(kinds, None)


def first_names(folder: Location) -> list[str]:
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
