"""Data sets that Hugging Face's `save_to_disk` wrote."""

import json
import re

from ...errors import SpecError
from ...storage.locations import Location
from .table import Found, table


@table
def leftovers(found: Found, corrections: dict[str, str]) -> set[Location]:
    """Manifests, what `map` has cached, old shards."""
    manifests = [file for file in found.listed if file.path.endswith(("/dataset_info.json", "/dataset_dict.json"))]
    if not manifests:
        return set()
    files = set(found.listed)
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
    if "arrow" in found.files and any(file.name.endswith(".arrow") for file in left):
        corrections["Hugging Face folder"] = "only the saved rows are now read, not cache files"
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
