"""A hand-written pyarrow and ONNX Runtime loop: python surface_peer.py FOLDER, on a case that surface.py has made."""

import io
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq

CORES = pa.cpu_count()


class Peer:
    def __init__(self, folder: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows whoever is timed next
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        self.output = self.session.get_outputs()[-1].name
        self.batch_rows = json.loads((folder / "peer.json").read_text())["batch_rows"]
        if (folder / "tokenizer.json").exists():
            from tokenizers import Tokenizer

            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def feeds(self, table: pa.Table) -> Iterator[dict[str, np.ndarray]]:
        for batch in table.to_batches(self.batch_rows):
            if batch.field(1).name == "text":
                rows = self.tokenizer.encode_batch(batch["text"].to_pylist())
                ids = np.array([row.ids for row in rows], np.int64)
                yield {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            elif batch.field(1).name == "image":
                from PIL import Image

                pixels = np.stack([Image.open(io.BytesIO(data)) for data in batch["image"].to_pylist()])
                yield {"x": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) / np.float32(255)}
            else:
                yield {"x": batch.remove_column(0).to_tensor().to_numpy()}

    def score(self, table: pa.Table) -> pa.Table:
        y = np.concatenate([self.session.run([self.output], feeds)[0] for feeds in self.feeds(table)])
        column = y.ravel() if y.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(y.ravel(), y.shape[1])
        return pa.table([table["id"], column], ["id", "y"])


def score_files(folder: Path) -> None:
    """A thread for each core takes a file at a time."""
    peer, output = Peer(folder, threads=1), folder / "peer"

    def score_file(file: Path) -> None:
        scores = peer.score(pq.ParquetFile(file).read(use_threads=False))
        pq.write_table(scores, output / file.name, use_dictionary=False, write_statistics=False)

    output.mkdir(exist_ok=True)
    with ThreadPoolExecutor(CORES) as threads:
        list(threads.map(score_file, (folder / "input").iterdir()))


if __name__ == "__main__":
    score_files(Path(sys.argv[1]))
