import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.jobs import Job, SpecError
from batchinfer.jobs.report import charts, distributions
from batchinfer.pipeline.storage.locations import Location

from ..conftest import command, rows

HOSTILE = '</td><script>alert("&amp;")</script><img src=//x>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_of_a_run_has_every_section_and_users_text_stays_text(folder):
    hostile = HOSTILE

    def label(batch):
        if 7 in batch["id"].to_pylist():
            raise ValueError(hostile)
        return {hostile: [hostile] * len(batch)}

    pq.write_table(rows().set_column(2, "b", [[0.5] * 98 + [np.inf, None]]), "rows.parquet")
    steps = [{"path": "model.onnx", "inputs": {"x": ["a", "b"]}}, label]
    run = {"workers": 1, "max_rejected": 2}
    Job(input="rows.parquet", steps=steps, output={"path": "scores", "keep": ["id"]}, run=run).run()

    file = Path(command("report", "job.yaml").stdout.strip())
    page = Page(file.read_text(encoding="utf-8"))
    assert not {"script", "img", "link"} & set(page.tags) and not {"src", "href"} & page.attributes
    assert page.texts.count(HOSTILE) == 2 and f"ValueError: {HOSTILE}" in page.texts
    assert (page.tags.count("polyline"), page.tags.count("h3")) == (1, 2)
    assert {"read", "prepare", "model", "write", "From all 98 rows."} <= set(page.texts)
    assert "mean 49.93, median 50, 1 null or not finite" in page.texts
    assert "'y': 1 row with a result that is not finite" in page.texts
    assert any(text.startswith("'b' is null") for text in page.texts)

    command("report", "job.yaml", "-o", "copy.html")
    assert Path("copy.html").read_bytes() == file.read_bytes()
    with pytest.raises(SpecError, match="only the job's parts"):
        command("report", "job.yaml", "-o", "scores/report.html")


def test_a_job_that_never_ran_has_no_report(folder):
    with pytest.raises(SpecError, match="nothing to report"):
        command("report", "job.yaml")


@given(st.text(st.characters(categories=["L", "P", "S"]), min_size=1))
def test_any_text_comes_back_from_the_page(text):
    page = Page(charts.tag("p", text, title=text))
    assert (page.tags, page.attributes, page.texts) == (["p"], {"title"}, [text])


def test_a_large_output_is_sampled_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(distributions, "SAMPLE_BYTES", 80_000)
    parts = [Location.parse(tmp_path / f"{at}.parquet") for at in range(4)]
    for at, part in enumerate(parts):
        pq.write_table(pa.table({"y": np.arange(50_000.0) + at * 50_000}), part.path, row_group_size=10_000)
    sample, is_whole = distributions.sample_parts(parts, ["y"])
    assert not is_whole and sample.nbytes < 100_000
    assert np.unique(sample["y"].to_numpy() // 10_000).tolist() == list(range(20))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param(pa.array([1.0, np.nan, None, 1.0]), {"y": (4, 2)}, id="one-value"),
        pytest.param(pa.array([-1.7e308, 1.7e308]), {"y": (2, 0)}, id="widest-range"),
        pytest.param(pa.array(np.float16([1, 2])), {"y": (2, 0)}, id="float16"),
        pytest.param(pa.nulls(3), {"y": (3, 3)}, id="all-null"),
        pytest.param(pa.array(["a", None, "a"]).dictionary_encode(), {"y": (3, 1)}, id="dictionary"),
        pytest.param(pa.array([b"\xff", b""]), {"y": (2, 0)}, id="bytes"),
        pytest.param(pa.array([2**62], pa.timestamp("s")), {"y": (1, 0)}, id="time-beyond-python"),
        pytest.param(pa.array([[], []], pa.list_(pa.float32())), {"y[]": (0, 0)}, id="empty-lists"),
        pytest.param(pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3))), {"y[]": (12, 0)}, id="tensor"),
        pytest.param(pa.array([[{"a": "p", "b": 0.5}]]), {"y[].a": (1, 0), "y[].b": (1, 0)}, id="top-k"),
        pytest.param(pa.array([{str(i): 0.5 for i in range(99)}]), {"y, all 99 fields": (99, 0)}, id="many-classes"),
        pytest.param(pa.array([[("a", 0.5)]], pa.map_(pa.string(), pa.float32())), {"y, values": (1, 0)}, id="map"),
    ],
)
def test_every_value_of_any_column_is_accounted_for(values, expected, monkeypatch):
    monkeypatch.setattr(charts, "columns", lambda counts, *_: sum(counts))
    monkeypatch.setattr(charts, "bars", lambda counts, _: sum(counts.values()))
    found = {}
    for card in distributions.cards("y", values):
        name, drawn, *notes = Page(card).texts
        missing = sum(map(int, re.findall(r"(\d+) null or not finite", "".join(notes))))
        found[name] = (int(drawn) + missing, missing)
    assert found == expected
