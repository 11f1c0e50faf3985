import pickle

import pyarrow as pa
import pyarrow.parquet as pq

from batchinfer.pipeline.sources import InputOptions, open_dataset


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
    """Every row as a job reads it, with `wanted` feeding the model."""
    wanted = wanted or {}
    data = dataset(path, dict.fromkeys(keep or []) | wanted, **options)
    numbers = {name: type for name, type in wanted.items() if type not in (None, pa.string())}
    kept = data.schema.names if keep is None else keep
    read = [data.reader([*kept, "_file", "_row"], {}, wanted, keep is None, kept=kept)]
    read += [data.reader([*kept, *numbers], numbers, wanted, keep is None, kept=kept)] if numbers else []
    read, files = pickle.loads(pickle.dumps((read, data.files)))
    table, *others = (table_from(reader, files) for reader in read)
    for other in others:
        table = table.drop_columns("_error").append_column("_error", other["_error"])
        for name in numbers:
            table = table.append_column(parsed_name(name), other[name])
    table.validate(full=True)
    return table


def table_from(reader, files, *range):
    """With each row's reason for rejection as a last column."""
    parts = [rows for file in files for rows in reader.read(file, *range)]
    reasons = [rows.rejected.get(row) for rows in parts for row in rows.origin]
    table = pa.Table.from_batches([rows.columns for rows in parts], reader.schema)
    return table.append_column("_error", pa.array(reasons, pa.string()))


def parsed_name(column):
    return f"{column} as numbers"


def own_columns(table):
    return table.select(range(table.schema.get_field_index("_file")))


def parsed(table, column):
    return table[parsed_name(column)].to_pylist()


def errors(table):
    return {row["_row"]: row["_error"] for row in table.select(["_row", "_error"]).to_pylist() if row["_error"]}
