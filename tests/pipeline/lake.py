"""Tables of each kind, changed and read by their own libraries, and jobs between them."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job
from batchinfer.pipeline.storage import Location

from .sample_steps import double

deltalake = pytest.importorskip("deltalake")
OUTPUTS = {
    "flat": {},
    "hive": {"partition_by": ["day"]},
    "delta": {"format": "delta"},
    "delta-by-day": {"format": "delta", "partition_by": ["day"]},
}


def day(number):
    return date(2027, 1, number)


def rows_of(ids):
    """An id's hundreds are its day."""
    return pa.table({"id": pa.array(ids, pa.int64()), "day": pa.array([day(id // 100) for id in ids], pa.date32())})


class Delta:
    def __init__(self, path, by_day=True):
        self.path, self._keys = str(path), ["day"] if by_day else None

    @property
    def table(self):
        return deltalake.DeltaTable(self.path, storage_options=Location.parse(self.path).library_options())

    def append(self, ids):
        options = Location.parse(self.path).library_options()
        deltalake.write_deltalake(
            self.path, rows_of(ids), mode="append", partition_by=self._keys, storage_options=options
        )

    def delete(self, ids):
        self.table.delete(f"id in ({', '.join(map(str, ids))})")

    def compact(self):
        self.table.optimize.compact()


class Iceberg:
    def __init__(self, path, by_day=True):
        self.path = str(path)
        catalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog("lake", uri=f"sqlite:///{path}.db")
        catalog.create_namespace("space")
        self.table = catalog.create_table("space.t", rows_of([]).schema, location=path.as_uri())
        if by_day:
            self.table.update_spec().add_identity("day").commit()

    def append(self, ids):
        self.table.append(rows_of(ids))

    def delete(self, ids):
        self.table.delete(f"id in ({', '.join(map(str, ids))})")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())


class Lance:
    def __init__(self, path, by_day=True):
        self.path, self._lance = str(path), pytest.importorskip("lance")

    @property
    def table(self):
        return self._lance.dataset(self.path)

    def append(self, ids):
        self._lance.write_dataset(rows_of(ids), self.path, mode="append")

    def delete(self, ids):
        self.table.delete(f"id in ({', '.join(map(str, ids))})")

    def compact(self):
        self.table.optimize.compact_files()


class Folder:
    """Plain files, which are rewritten under their names."""

    def __init__(self, path, by_day=True):
        self.path, self._folder, self._by_day, self._count = str(path), path, by_day, 0

    def append(self, ids):
        for own in {id // 100 * self._by_day: None for id in ids}:
            file = self._folder / (f"day={day(own)}" if own else "") / f"{self._count}.parquet"
            file.parent.mkdir(parents=True, exist_ok=True)
            table = rows_of([id for id in ids if not own or id // 100 == own])
            pq.write_table(table.drop_columns(["day"] if own else []), file, row_group_size=7)
        self._count += 1

    def delete(self, ids):
        for file in self._folder.rglob("*.parquet"):
            table = pq.ParquetFile(file).read()
            if len(rest := table.filter(~pc.field("id").isin(ids))) < len(table):
                pq.write_table(rest, file)

    def compact(self):
        files = list(self._folder.rglob("*.parquet"))
        ids = [id for file in files for id in pq.ParquetFile(file).read()["id"].to_pylist()]
        for file in files:
            file.unlink()
        self.append(ids or [100])
        self.delete([100] if not ids else [])


def lake_job(source, output, kind="flat", *, step=None, run=(), keys=(), **input):
    output = {"path": str(output), **OUTPUTS[kind], **dict(keys)}
    return Job(input={"path": str(source), **input}, steps=[step or double], output=output, run=dict(run)).options


def read_back(output):
    """As its own library reads it. With no rows yet, None."""
    place = Location.parse(output)
    if (place / "_delta_log").info().type and deltalake.DeltaTable.is_deltatable(str(place), place.library_options()):
        query = deltalake.QueryBuilder().register("t", Delta(place).table)
        return pa.table(query.execute("select * from t").read_all())
    if (place / "_delta_log").info().type or not place.info().type:
        return None
    how = ds.FileSystemFactoryOptions(place.path, ds.HivePartitioning.discover())  # see Location.info, on Azure
    files = pafs.FileSelector(place.path, recursive=True)
    return ds.FileSystemDatasetFactory(place.fs, files, ds.ParquetFileFormat(), how).finish().to_table()


def scored_ids(output):
    """Each has its score and its day."""
    rows = [] if (table := read_back(output)) is None else table.to_pylist()
    assert all((row["score"], str(row["day"])) == (2 * row["id"], str(day(row["id"] // 100))) for row in rows)
    return sorted(row["id"] for row in rows)
