"""A column that holds files: their bytes, or their paths."""

from collections.abc import Iterator

import pyarrow as pa

from ...errors import SpecError
from ...rows.arrays import decoded, is_bytes, is_text
from ...rows.names import require
from ...sources.formats.files import MAX_FILE_BYTES, without_path
from ...storage.locations import Location, read_objects


def holds_files(type_: pa.DataType) -> bool:
    """Hugging Face's datasets store them as structs."""
    return is_bytes(type_) or (isinstance(type_, pa.StructType) and "bytes" in type_.names)


def fitting_columns(schema: pa.Schema) -> list[str]:
    """Text may hold their paths, but is less likely to."""
    of_bytes = [each.name for each in schema if holds_files(each.type)]
    return of_bytes or [each.name for each in schema if is_text(each.type)]


def check_column(name: str, schema: pa.Schema, key: str) -> None:
    type_ = schema.field(require(name, schema.names, f"{key}.column")).type
    if not (holds_files(type_) or is_text(type_) or pa.types.is_null(type_)):
        raise SpecError(f"Column {name!r} is {type_}, but {key} needs the bytes or the paths of files.")


def contents(column: pa.Array, folder: str) -> Iterator[bytes | str | None]:
    """Each one's bytes, or why it has none. A reason never quotes a path, whose column may not be kept."""
    cells = [
        cell["bytes"] or cell.get("path") if isinstance(cell, dict) else cell for cell in decoded(column).to_pylist()
    ]
    cells = [_locate(cell, folder) if isinstance(cell, str) else cell for cell in cells]
    fetched = read_objects((cell for cell in cells if isinstance(cell, Location)), MAX_FILE_BYTES)
    for cell in cells:
        match next(fetched) if isinstance(cell, Location) else cell:
            case FileNotFoundError() if isinstance(cell, Location) and cell.is_local:
                yield f"there is no such file (relative paths start at {folder})"
            case OSError() as error:
                yield without_path(error)
            case content:
                yield content


def _locate(path: str, folder: str) -> Location | OSError:
    try:
        return Location.parse(path if "://" in path or path.startswith("/") else f"{folder}/{path}")
    except SpecError:
        return OSError("it is not a valid local path, or a URI of s3://, gs:// or az://")
