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
from batchinfer.jobs.report import charts, distributions, drift, stored

from ...pipeline.harness import submit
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
    monkeypatch.setattr(stored, "SAMPLE_ROWS", 10_000)
    for at in range(4):
        table = pa.table({"y": np.arange(50_000.0) + at * 50_000})
        pq.write_table(table, tmp_path / f"{at}.parquet", row_group_size=10_000)
    sample = stored.Stored(str(tmp_path)).sample(["y"])
    assert sample.nbytes < 100_000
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
    for leaf in distributions.leaves(pa.table({"y": values})).items():
        name, drawn, *notes = Page(distributions.card(*leaf)).texts
        missing = sum(map(int, re.findall(r"(\d+) null or not finite", "".join(notes))))
        found[name] = (int(drawn) + missing, missing)
    assert found == expected


def score_days(output, shift=0.0, **keys):
    """Three days and a null one. `b` is the same whatever the shift, and day 10 has two rows that cannot be scored."""
    chance, days = np.random.default_rng(len(output)), ["9", "10", HOSTILE, None]
    table = {"id": range(4000), "day": days * 1000, "a": chance.normal(shift, 1, 4000), "b": chance.normal(0, 1, 4000)}
    pq.write_table(pa.table(table), "rows.parquet")

    def refuse(batch):
        if {1, 5} & set(batch["id"].to_pylist()):
            raise ValueError("no")
        return {"sign": np.where(batch["b"].to_numpy() > 0, "up", "down")}

    steps = [{"path": "model.onnx", "inputs": {"x": ["a", "b"]}}, refuse]
    submit(Job(input="rows.parquet", steps=steps, output={"path": output, **keys}, run={"max_rejected": 2}).options)


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_partitions_and_the_drift_from_an_earlier_output(folder, format):
    score_days("earlier")
    score_days("scores", 1.5, partition_by="day", format=format)
    page = Page(Path(command("report", "job.yaml", "--against", "earlier").stdout.strip()).read_text(encoding="utf-8"))
    assert "script" not in page.tags
    texts = page.texts[page.texts.index("By partition") :]
    counts = {day: texts[texts.index(day) + 1 :][:2] for day in ("(null)", "9", "10", HOSTILE)}
    assert counts == {"(null)": ["1,000", "0"], "9": ["1,000", "0"], "10": ["998", "2"], HOSTILE: ["1,000", "0"]}
    assert texts.index("9") < texts.index("10") and sum(text.startswith("mean 1.") for text in texts) == 5
    drifts = page.texts[page.texts.index("grey: earlier; the last is null") + 1 :]
    assert (drifts[:8:4], drifts[2:8:4], drifts[3:20:4]) == (
        ["a", "y"],
        ["feature", "score"],
        ["large"] * 2 + ["stable"] * 3,
    )
    assert any("keys, times or bytes: id" in text for text in drifts)
    with pytest.raises(SpecError, match="does not exist"):
        command("report", "job.yaml", "--against", "nowhere")


def test_the_index_is_the_usual_one_and_sees_a_constant_move():
    before, after = np.random.default_rng(0).normal([[0], [0.5]], 1, (2, 50_000))
    edges = [-np.inf, *np.quantile(before, np.arange(1, 10) / 10), np.inf]
    old, new = (np.histogram(each, edges)[0] / len(each) for each in (before, after))
    found = drift.drift_of(pa.array(before), pa.array(after)).psi
    assert found == pytest.approx(((new - old) * np.log(new / old)).sum(), rel=1e-2)
    same = pa.array([0.0] * 50)
    moved = [drift.drift_of(same, pa.array([value] * 50, pa.float64())).psi for value in (0, 5, -5, None)]
    assert moved[0] == 0 and min(moved[1:]) > 10
    assert drift.drift_of(pa.array(["a", "b"]), pa.array(["b", "c"])).psi > 5
