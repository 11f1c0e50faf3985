"""Read a file with pyarrow's defaults, on every core, and write it as Parquet: python formats_copy.py SOURCE TARGET."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.json as json
import pyarrow.parquet as pq


def read_npy(file: Path) -> pa.Table:
    rows = np.load(file, mmap_mode="r")
    return pa.table({"x": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})


READERS = {
    ".parquet": lambda file: pq.ParquetFile(file).read(),
    ".csv": csv.read_csv,
    ".tsv": lambda file: csv.read_csv(file, parse_options=csv.ParseOptions(delimiter="\t")),
    ".jsonl": json.read_json,
    ".arrow": lambda file: pa.ipc.open_file(file).read_all(),
    ".npy": read_npy,
}

if __name__ == "__main__":
    source = Path(sys.argv[1])
    pq.write_table(READERS[source.suffixes[0]](source), sys.argv[2])
