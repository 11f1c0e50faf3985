"""A real export of MiniLM through a whole job on Ray, held against sentence-transformers."""

import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download

from batchinfer.jobs import Job

STEPS = """
import re

def sentences(batch):
    return {"sentence": [re.split(r"(?<=[.?]) ", text) if text else [] for text in batch["body"].to_pylist()]}
"""


@pytest.fixture
def trained(tmp_path):
    """The library's own model, with the export in its folder."""
    library = pytest.importorskip("sentence_transformers")
    try:
        model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
        export = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError:
        pytest.skip("MiniLM is neither cached nor within reach")
    model.save(str(tmp_path / "minilm"), create_model_card=False)
    shutil.copy(export, tmp_path / "minilm")
    return model


def test_sentences_of_a_csv_file_are_embedded_across_a_resume(tmp_path, monkeypatch, shared_data, trained):
    lines = (shared_data / "war_and_peace.jsonl").read_text().splitlines()[1000:1030]
    bodies = [*(json.loads(line)["text"] for line in lines), "", "Yes. Yes.", "so long " * 400, 'Café; "中文" 🙂']
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([("id", "body"), *((f"{i:03}", b) for i, b in enumerate(bodies))])
    (tmp_path / "splitting.py").write_text(STEPS)
    steps = [
        {"python": "splitting:sentences"},
        {"explode": "sentence"},
        {"path": "minilm/model.onnx", "text": {"column": "sentence"}},
    ]
    job = Job(input="in.csv", steps=steps, output={"path": "out", "keep": ["id"]})

    assert job.run(limit=11).rows_read == 11
    result = job.run()
    table = pq.read_table("out")
    assert (result.rows_read, result.rows_scored, result.notes) == (len(bodies), len(bodies) - 11, [])
    assert "'sentence': 1 row with text cut to the length limit" in result.findings
    sentences = table.group_by("id", use_threads=False).aggregate([("sentence", "list")]).to_pylist()
    assert {int(row["id"]): " ".join(row["sentence_list"]) for row in sentences} == {
        i: body for i, body in enumerate(bodies) if body
    }
    np.testing.assert_allclose(table["embedding"].to_pylist(), trained.encode(table["sentence"].to_pylist()), atol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
def test_flipped_roundings_of_a_quantized_export_are_no_mismatch(shared_data):
    try:
        files = [
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model_quantized.onnx", "tokenizer.json")
        ]
    except OSError:
        pytest.skip("MiniLM is neither cached nor within reach")
    lines = (shared_data / "war_and_peace.jsonl").read_text().splitlines()[500:508]
    model = {"path": files[0], "text": {"column": "text", "tokenizer": files[1]}}
    assert len(Job(model=model).score(pa.Table.from_pylist(list(map(json.loads, lines))))) == 8
