"""Seeded jobs that cross format, feed, steps, kept columns and resuming, held against plain Python."""

import csv
import gzip
import json
import random
from contextlib import nullcontext

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from batchinfer.jobs import Job, RejectedRowsError

from .pipeline.harness import FakePool, rejected_rows, submit

WORDS = ["[UNK]", "one", "two", "three"]
BAD = -1
"""Stands for a null."""


class Columns:
    """Each feed spells a small number as a cell, and its model makes twice that number of the cell."""

    graph = "(float[N] x) => (float[N] y) { y = Add(x, x) }"

    def keys(self, folder, column):
        return {"inputs": {"x": column}}

    def cell(self, folder, number):
        return number


class Text:
    graph = """(int64[N, L] input_ids, int64[N, L] attention_mask) => (float[N] y) <int64[1] axes = {1}> {
        seen = Mul(input_ids, attention_mask)  total = ReduceSum<keepdims = 0>(seen, axes)  y = Cast<to = 1>(total) }"""

    def keys(self, folder, column):
        model = {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
        tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        return {"text": {"column": column}}

    def cell(self, folder, number):
        return " ".join(["two"] * number)


class Images:
    graph = """(float[N, 3, 2, 2] pixels) => (float[N] y) <int64[3] axes = {1, 2, 3}, float scale = {510}> {
        mean = ReduceMean<keepdims = 0>(pixels, axes)  y = Mul(mean, scale) }"""

    def keys(self, folder, column):
        return {"image": {"column": column}}

    def cell(self, folder, number):
        Image.new("RGB", (2 + number, 3), (number,) * 3).save(path := folder / f"{number}.png")
        return str(path)


def write_file(path, rows, cell_type, decimal_comma):
    table = pa.Table.from_pylist(rows, pa.schema({"id": pa.string(), "times": pa.int64(), "value": cell_type}))
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=7)
    elif path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 5)
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
            if ".jsonl" in path.suffixes:
                return file.writelines(json.dumps(row) + "\n" for row in rows)
            spelt = (row | {"value": f"{row['value']},0"} if decimal_comma and row["value"] else row for row in rows)
            lines = [table.column_names, *(row.values() for row in spelt)]
            csv.writer(file, delimiter=";" if decimal_comma else ",").writerows(lines)


def copy(batch):
    return {"made": batch["value"]}


def repeat(batch):
    pairs = zip(batch["value"].to_pylist(), batch["times"].to_pylist(), strict=True)
    return {"made": pa.array([[value] * int(times) for value, times in pairs], pa.list_(batch["value"].type))}


def add_one(batch):
    if "r13" in batch["id"].to_pylist():
        raise ValueError("unlucky")
    return {"z": batch["y"].to_numpy() + 1}


@pytest.mark.filterwarnings("ignore:.*with a null")
@pytest.mark.parametrize("seed", range(90))
def test_a_job_gives_what_plain_python_does(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    suffix = [".parquet", ".csv", ".jsonl", ".arrow", ".csv.gz"][seed % 5]
    feed = [Columns(), Text(), Images()][seed % 3]
    before = [[], [copy], [repeat, {"explode": "made"}]][seed // 15 % 3]
    after, keep = rng.choice([[], [add_one]]), rng.choice([None, ["id"], ["_file", "_row", "id"], ["value", "id"]])
    # In a CSV file an empty text is no null, and a text with no tokens is rejected too.
    numbers = [rng.choice([BAD, *range(1, 9)]) for _ in range(rng.randint(20, 60))]
    rows = [
        {"id": f"r{i}", "times": rng.randint(0, 3), "value": None if n == BAD else feed.cell(tmp_path, n)}
        for i, n in enumerate(numbers)
    ]
    edges = [0, *sorted(rng.sample(range(8, len(rows)), 2)), len(rows)]
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {feed.graph}'), tmp_path / "m.onnx")
    model = {"path": "m.onnx", **feed.keys(tmp_path, "made" if before else "value")}
    is_number, comma = isinstance(feed, Columns), rng.random() < 0.5
    monkeypatch.chdir(tmp_path)
    pool = FakePool(rng.randint(1, 3))
    output = {"path": "out", "keep": keep, "drop": ["made"] if before else []}
    job = Job(input="in", steps=[*before, model, *after], output=output, run={"max_rejected": "100%"})

    (tmp_path / "in").mkdir()
    scored = 0
    for number in range(3):  # files arrive, and runs stop early
        part = rows[edges[number] : edges[number + 1]]
        write_file(
            tmp_path / "in" / f"{number}{suffix}", part, pa.int64() if is_number else pa.string(), is_number and comma
        )
        if rng.random() < 0.6:
            scored += submit(job.options, pool, limit=rng.choice([None, rng.randint(8, len(rows))])).rows_scored
    result = submit(job.options, pool)

    expected, rejected = [], []
    for at, (row, number) in enumerate(zip(rows, numbers, strict=True)):
        copies, file = row["times"] if len(before) == 2 else 1, sum(edge <= at for edge in edges) - 1
        if copies and (number == BAD or (after and row["id"] == "r13")):
            rejected.append(row["id"])
        else:
            places = {"_file": f"{file}{suffix}", "_row": at - edges[file]}
            expected += [row | places | {"y": 2 * number, "z": 2 * number + 1}] * copies
    table = pq.read_table("out")
    assert table.column_names == [*(keep or ["id", "times", "value"]), "y", *["z"] * len(after)]
    assert [row["id"] for row in rejected_rows(tmp_path)] == rejected
    assert (result.rows_read, result.rows_written, result.rows_rejected) == (len(rows), len(expected), len(rejected))
    assert scored + result.rows_scored == len(rows)
    for name in table.column_names:
        found, wanted = table[name].to_pylist(), [row[name] for row in expected]
        if name in ("y", "z"):
            np.testing.assert_allclose(found, wanted, rtol=1e-5)
        else:
            assert [str(each).removesuffix(",0") for each in found] == list(map(str, wanted))

    if not after:
        with pytest.raises(RejectedRowsError) if rejected else nullcontext() as raised:
            in_memory = job.score(pa.Table.from_pylist(rows))
        in_memory = raised.value.table if rejected else in_memory
        assert in_memory.select(["id", "y"]).to_pylist() == table.select(["id", "y"]).to_pylist()
