"""A kind of destination is one module. This one splits each part by a column, and commits it in a log."""

import json
import pickle
import shutil
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from batchinfer.jobs import Job
from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output.destinations import Destination, OutputOptions
from batchinfer.pipeline.output.parts import Part
from batchinfer.pipeline.output.status import read_status
from batchinfer.pipeline.output.writer import PartWriter
from batchinfer.pipeline.storage.files import delete, list_folder, make_folder, put, read

from .. import sample_steps
from ..harness import rejected_rows, submit, write_files, write_ids
from .test_faults import fuse  # noqa: F401


class LedgerOptions(OutputOptions):
    drawers: int


class Ledger(Destination):
    Keys = LedgerOptions

    @staticmethod
    def claims(keys):
        return "drawers" in keys

    @property
    def _log(self):
        return self.output.folder / "_log"

    def check(self):
        if any(info.is_file and info.size for info in list_folder(self.output.folder)):
            raise SpecError("This is no ledger.")

    def names(self):
        return sorted(info.base_name for info in list_folder(self._log))

    def committed(self):
        return {name: Part.from_footer(json.loads(read(self._log / name))["part"], name) for name in self.names()}

    def writer(self, schema):
        return LedgerWriter(self, schema)

    def publish(self, lock, part, staged, *, again):
        for drawer, file in staged:
            make_folder(self.output.folder / drawer)
            lock.place(file, self.output.folder / drawer / file.name)
        make_folder(self._log)
        entry = {"part": part.footer, "files": [f"{drawer}/{file.name}" for drawer, file in staged]}
        lock.write(self._log / part.name, json.dumps(entry).encode())

    def discard(self, lock, names):
        for name in names:
            delete(self._log / name)

    def flush(self, lock):
        lock.check()


class LedgerWriter(PartWriter):
    def __init__(self, ledger, schema):
        super().__init__(schema)
        self._ledger, self._files = ledger, []

    def write_group(self, table):
        drawers = pa.array(table["id"].to_numpy() % self._ledger.options.drawers)
        for drawer in drawers.unique():
            self._files.append((f"drawer={drawer}", file := self._ledger.output.new_staging_file()))
            put(file, pickle.dumps(table.filter(pc.equal(drawers, drawer))))

    def seal(self, part):
        return self._files

    def discard(self):
        for _, file in self._files:
            delete(file)


def ledger_job(folder, **keys):
    step = {"python": sample_steps.double, "raises": [3]}
    output = {"path": folder / "out", "drawers": 2, **keys}
    return Job(input=folder / "in", steps=[step], output=output, run={"max_rejected": 1, "workers": 1})


def assert_holds(folder, ids):
    files = [name for entry in (folder / "out" / "_log").iterdir() for name in json.loads(entry.read_text())["files"]]
    tables = {name: pickle.loads((folder / "out" / name).read_bytes()) for name in files}
    found = [(row["id"], row["score"], name[:8]) for name, table in tables.items() for row in table.to_pylist()]
    assert sorted(found) == [(each, 2 * each, f"drawer={each % 2}") for each in ids if each != 3]
    assert [row["id"] for row in rejected_rows(folder)] == [3]
    assert read_status(str(folder / "out")).state == "done"


def test_a_run_on_ray_a_resume_and_a_changed_file(tmp_path, fuse):  # noqa: F811
    ids, job = write_files(tmp_path, [12, 12, 12]), ledger_job(tmp_path)
    assert job.run(limit=12).rows_scored == 12
    result = submit(job.options)
    assert (result.rows_scored, result.rows_written, result.complete) == (24, 35, True) and result.output_bytes > 1000
    assert_holds(tmp_path, ids)
    write_ids(tmp_path / "in" / "02.parquet", [100, 101])
    assert submit(job.options).rows_scored == 2
    assert_holds(tmp_path, [*ids[:24], 100, 101])


def test_the_driver_may_die_after_any_step(tmp_path, fuse):  # noqa: F811
    for steps in count():
        shutil.rmtree(folder := tmp_path / "job", ignore_errors=True)
        ids, options = write_files(folder, [12, 12]), ledger_job(folder).options
        survived = fuse.submit(options, steps)
        fuse.submit(options)
        assert_holds(folder, ids)
        if survived:
            break
    assert steps > 8


def test_its_keys_are_checked_and_belong_to_the_job(tmp_path):
    write_files(tmp_path, [5])
    with pytest.raises(SpecError, match=r"output\.drawers"):
        ledger_job(tmp_path, drawers="many")
    submit(ledger_job(tmp_path).options)
    with pytest.raises(SpecError, match=r"output\.drawers: was 2, is 3"):
        submit(ledger_job(tmp_path, drawers=3).options)
