"""The bank model as an expert would run it on ONNX Runtime: python bank_loop.py MODEL INPUT OUTPUT.

One process and one thread for each core. The ZipMap is cut off, since it makes a dict for each row, and
strings are read as dictionaries, so that each category becomes a Python object only once.
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

CORES = pa.cpu_count()
BATCH_ROWS = 2048


def without_zipmap(path: str) -> bytes:
    model = onnx.load(path)
    (zipmap,) = (node for node in model.graph.node if node.op_type == "ZipMap")
    model.graph.output[1].CopyFrom(onnx.helper.make_tensor_value_info(zipmap.input[0], onnx.TensorProto.FLOAT, None))
    model.graph.node.remove(zipmap)
    return model.SerializeToString()


def read(file: Path, names: list[str], strings: list[str]) -> pa.Table:
    if file.suffix == ".parquet":
        return pq.ParquetFile(file, read_dictionary=strings).read(names, use_threads=False)
    types = dict.fromkeys(names, pa.int64()) | dict.fromkeys(strings, pa.dictionary(pa.int32(), pa.string()))
    columns = csv.ConvertOptions(include_columns=names, column_types=types)
    return csv.read_csv(file, csv.ReadOptions(use_threads=False), convert_options=columns)


def to_tensor(column: pa.ChunkedArray) -> np.ndarray:
    values = column.combine_chunks()
    if pa.types.is_dictionary(values.type):
        return np.array(values.dictionary.to_pylist(), object)[values.indices.to_numpy()][:, None]
    return values.to_numpy()[:, None]


def score_files(model: bytes, files: list[Path], output: Path) -> None:
    pa.set_cpu_count(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    names = [value.name for value in session.get_inputs()]
    strings = [value.name for value in session.get_inputs() if value.type == "tensor(string)"]
    for file in files:
        table = read(file, ["id", *names], strings)
        tensors = {name: to_tensor(table[name]) for name in names}
        starts = range(0, len(table), BATCH_ROWS)
        results = [session.run(None, {name: x[i : i + BATCH_ROWS] for name, x in tensors.items()}) for i in starts]
        labels, probabilities = map(np.concatenate, zip(*results, strict=True))
        scores = pa.table([table["id"], labels, *probabilities.T], ["id", "label", "no", "yes"])
        pq.write_table(scores, output / f"{file.stem}.parquet", use_dictionary=["label"])


if __name__ == "__main__":
    model, files, output = without_zipmap(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir()), Path(sys.argv[3])
    output.mkdir(exist_ok=True)
    with Pool(CORES) as pool:
        pool.starmap(score_files, [(model, files[i::CORES], output) for i in range(CORES)])
