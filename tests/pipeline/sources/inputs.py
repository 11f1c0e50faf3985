"""Files to read, and their rows as a job reads them."""

import pickle

import pyarrow as pa
import pyarrow.parquet as pq

from batchinfer.pipeline.rows import Rows
from batchinfer.pipeline.rows.arrays import is_text, one_batch
from batchinfer.pipeline.sources import InputOptions, Request, open_dataset
from batchinfer.pipeline.sources.numbers.convert import convert_column


def write(path, content, **parquet_options):
    """Text or bytes as they are; a table or a dict of columns as Parquet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        pq.write_table(pa.table(content), path, **parquet_options)
    return path


def dataset(path, wanted=None, exclude=(), **options):
    paths = [str(each) for each in (path if isinstance(path, list) else [path])]
    return open_dataset(InputOptions(path=paths, **options), wanted or {}, [str(each) for each in exclude])


def read(path, wanted=None, keep=None, **options):
    """All the rows, with the `wanted` columns as a model takes them. The reader parses only those that are not kept."""
    wanted = wanted or {}
    data = dataset(path, dict.fromkeys(keep or []) | wanted, **options)
    kept = data.schema.names if keep is None else keep
    numbers = {name: type for name, type in wanted.items() if type not in (None, pa.string())}
    early = {name: type for name, type in numbers.items() if name not in kept}
    reader = data.reader(Request([*kept, *early], early, wanted, kept, keep is None))
    reader, files = pickle.loads(pickle.dumps((reader, data.files)))
    return joined(reader, (_parsed(rows, numbers, kept) for file in files for rows in reader.read(file)))


def _parsed(rows, numbers, kept):
    batch, errors = rows.columns, {}
    for name, type in numbers.items():
        if name in kept and is_text(batch[name].type):
            column = convert_column(name, batch[name], type, rows.decimal, errors, may_quote=True)
            batch = batch.set_column(batch.schema.get_field_index(name), name, column)
    return Rows(batch, rows.origin, {int(rows.origin[at]): why for at, why in errors.items()} | rows.rejected)


def joined(reader, parts):
    """Numbered from 0, through all the files."""
    numbered, count = [], 0
    for rows in parts:
        rows.columns.validate(full=True)
        numbered.append(rows.renumbered(count - int(rows.origin[0])))
        count += len(rows)
    return Rows.concat(numbered) if numbered else Rows.numbered(one_batch(reader.schema.empty_table()))


def values(rows, column):
    return rows.columns[column].to_pylist()
