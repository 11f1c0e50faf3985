"""A new kind of feed is one module."""

import json
import subprocess
import sys

import pytest

LETTERS = """
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from ...keys import FilePath, Options
from ...storage.configs import read_text
from ...storage.locations import fetch
from . import Feed, FeedSetup, Loaded


class LetterOptions(Options):
    column: str
    alphabet: FilePath


@dataclass
class LetterFeed(Feed):
    letters: str

    def load(self, batch, notes):
        words = batch[self.columns[0]].to_pylist()
        counts = np.float32([[word.count(letter) for letter in self.letters] for word in words])
        return Loaded(lambda rows: {"counts": counts[rows]})


class LetterSetup(FeedSetup):
    key, option = "letters", (LetterOptions | None, Field(None, description="Count letters."))

    def default_outputs(self):
        return {"shares": {"tensor": "y", "apply": "normalize"}}

    def claim(self, free, batch_size):
        self.letters = read_text(fetch(self.options.alphabet))
        return [LetterFeed(self.letters, inputs=["counts"], columns=[self.options.column], description=["counted"])]

    def fingerprint(self, feeds):
        return {"letters": self.letters}

    @classmethod
    def draft(cls, sketch):
        sketch.free = [value for value in sketch.free if value.name != "counts"]
        sketch.guess("letters: {column: word, alphabet: vowels.txt}", "which letters?")
"""
USE = """
import json, sys
from pathlib import Path
from batchinfer.pipeline.steps import feeds

feeds.__path__.append(sys.argv[1])

from batchinfer.jobs import Job, SpecError
from batchinfer.jobs.spec.draft import Draft
from batchinfer.jobs.spec.schema import job_schema

folder = Path(sys.argv[2])
(folder / "job.yaml").write_text("\\n".join(Draft(str(folder / "model.onnx"), str(folder / "rows.jsonl")).lines))
job, rows = Job.from_yaml(folder / "job.yaml"), {"word": ["banana", "tree"], "weight": [1.0, 2.0]}
step = job.options.steps[0].load(str(folder))
seen = {
    "drafted": job.score(rows)["y"].to_pylist(),
    "default": Job.from_yaml(folder / "job.yaml", ["model.outputs="]).score(rows)["shares"].to_pylist(),
    "fingerprint": step.fingerprint(),
    "explained": step.explain(),
    "schema": json.loads(job_schema())["$defs"],
}
try:
    Job.from_yaml(folder / "job.yaml", ["model.letters.colum=word"])
except SpecError as error:
    print(json.dumps(seen | {"error": str(error)}))
"""


@pytest.fixture(scope="module")
def seen(module_bench, tmp_path_factory):
    """In another process, as the kinds are found once; and in another folder, where a relative path would fail."""
    module_bench.save("g (float[N, 2] counts, float[N, 1] weight) => (float[N, 2] y) { y = Mul(counts, weight) }")
    folder, kinds = module_bench.folder, tmp_path_factory.mktemp("kinds")
    (kinds / "letters.py").write_text(LETTERS)
    (folder / "vowels.txt").write_text("ae")
    (folder / "rows.jsonl").write_text('{"word": "a", "weight": 1}')
    return json.loads(subprocess.check_output([sys.executable, "-c", USE, kinds, folder], cwd=kinds))


def test_the_job_that_it_drafts_runs_beside_plain_columns(seen):
    assert seen["drafted"] == [[3, 0], [0, 4]]


def test_it_chooses_the_default_outputs(seen):
    assert seen["default"] == [[1, 0], [0, 1]]


def test_it_is_fingerprinted_and_explained(seen):
    assert seen["fingerprint"]["letters"] == "ae" and "input counted" in seen["explained"]


def test_its_keys_are_in_the_schema_and_in_messages(seen):
    assert seen["schema"]["ModelOptions"]["properties"]["letters"]["description"] == "Count letters."
    assert seen["schema"]["LetterOptions"]["required"] == ["column", "alphabet"]
    assert "unknown key 'model.letters.colum'. Did you mean 'column'?" in seen["error"]
