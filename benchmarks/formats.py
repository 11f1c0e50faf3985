"""A job with a trivial model on each source format, beside pyarrow's own reading and writing."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
from measure import HERE, compare_with_script, matrix, require_close, scratch, write_job
from models import FEATURES, dense, feature_tables

FORMATS = ["parquet", "csv", "tsv", "csv.gz", "csv.zst", "jsonl", "arrow", "npy"]


def write(table: pa.Table, file: Path) -> None:
    with pa.output_stream(file) as stream:  # compresses by the file's name
        match file.suffixes[0]:
            case ".parquet":
                pq.write_table(table, stream, row_group_size=131072)
            case ".csv" | ".tsv":
                csv.write_csv(table, stream, csv.WriteOptions(delimiter="\t" if file.suffix == ".tsv" else ","))
            case ".jsonl":
                for batch in table.to_batches(8192):
                    stream.write("".join(json.dumps(row) + "\n" for row in batch.to_pylist()).encode())
            case ".arrow":
                with pa.ipc.new_file(stream, table.schema) as writer:
                    writer.write_table(table)
            case ".npy":
                np.save(stream, np.stack(table.columns, axis=1))


def compare(table: pa.Table, source: Path, repeats: int) -> None:
    """Both sides write every column, so that they do the same work; the job also writes its score."""
    folder = source.parent
    write(table, source)
    onnx.save(model := dense([]), folder / "model.onnx")
    inputs = {} if source.suffix == ".npy" else {"x": FEATURES}
    job = write_job(folder, source, {"path": "model.onnx", "inputs": inputs}, keep=["*"])

    def check() -> None:
        expected = np.stack(table.columns, axis=1) @ onnx.numpy_helper.to_array(model.graph.initializer[0])
        require_close("y", matrix(pq.read_table(folder / "output", columns=["y"])["y"]).T, expected.T)

    copy = [sys.executable, HERE / "formats_copy.py", source, folder / "copy.parquet"]
    ours, theirs = compare_with_script(job, copy, check, repeats)
    print(f"{source.name:14} batchinfer {ours:.2f} s, pyarrow {theirs:.2f} s: {theirs / ours:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS, help=f"default: {' '.join(FORMATS)}")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    table = pa.concat_tables(feature_tables(args.rows)).select(FEATURES)
    for suffix in args.formats:
        with scratch() as folder:
            compare(table, folder / f"rows.{suffix}", args.repeats)


if __name__ == "__main__":
    main()
