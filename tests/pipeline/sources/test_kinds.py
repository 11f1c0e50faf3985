"""A new format or kind of table is one module, which nothing else names."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..harness import assert_finished
from .inputs import write

ROOT = Path(__file__).parents[3]

FORMAT = """
import pyarrow as pa

from .format import Chunk, Format


class Octets(Format):
    name = "octets"
    suffixes = (".oct",)

    def probe(self, file, hints):
        return pa.schema({"id": pa.uint8()}), file.counted(file.size, file.size, None)

    def read(self, file, request, start, stop):
        with file.open() as handle:
            yield Chunk(pa.record_batch({"id": pa.array(handle.read_at(stop - start, start), pa.uint8())}))
"""
TABLE = """
from .table import table


@table
def tombstones(found, corrections):
    return [file for file in found.listed if file.parent / f"{file.name}.gone" in found.listed]
"""
JOB = """
import json, sys
from pathlib import Path
from batchinfer.pipeline.sources import InputOptions
from tests.pipeline.harness import job, submit

submit(job(Path(sys.argv[1])))
try:
    InputOptions(path="in", format="octet")
except ValueError as error:
    told = [str(error), InputOptions.model_json_schema()["properties"]["format"]["anyOf"][0]["enum"]]
print(json.dumps([InputOptions(path="in", format="octets").format, *told]))
"""


def test_a_toy_format_and_a_toy_table_serve_a_whole_job(tmp_path):
    package = tmp_path / "site" / "batchinfer"
    shutil.copytree(ROOT / "pipeline", package / "pipeline")
    (package / "runtime").symlink_to(ROOT / "runtime")
    write(package / "pipeline/sources/formats/octets.py", FORMAT)
    write(package / "pipeline/sources/tables/tombstones.py", TABLE)
    for name, content in {"a.oct": range(100), "b.oct": [7], "b.oct.gone": [], "c.oct": range(100, 200)}.items():
        write(tmp_path / "in" / name, bytes(content))
    env = os.environ | {"PYTHONPATH": str(package.parent)}
    printed = subprocess.check_output([sys.executable, "-c", JOB, tmp_path], cwd=ROOT, env=env)
    accepted, message, listed = json.loads(printed)
    assert_finished(tmp_path, range(200))
    assert accepted == "octets" and "'octets'" in message and "octets" in listed
