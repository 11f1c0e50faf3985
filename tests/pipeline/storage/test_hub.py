import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, hf_hub_download

from batchinfer.jobs import Job, SpecError
from batchinfer.jobs.spec.draft import Draft

from ..steps.conftest import HEADER

TOKENIZER = b"""{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "one": 1, "two": 2}, "unk_token": "?"}}"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        revision, name = map(unquote, self.path.removeprefix("/owner/name/resolve/").split("/", 1))
        commit = hub.refs.get(revision, revision)
        content = hub.commits[commit].get(name)
        hub.asked.append(name)
        status, code = hub.refusal if content is None else (200, "")
        self.send_response(403 if name in hub.forbidden else status)
        if content is not None:
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
        elif not hub.is_mirror:
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)
            hub.after_download()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """One repository, owner/name."""

    is_mirror = False
    forbidden = ()
    refusal = 404, "EntryNotFound"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.refs, self.commits, self.asked = {}, {}, []

    def push(self, files, ref="main"):
        self.refs[ref] = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.refs[ref]] = files
        return self.refs[ref]

    def after_download(self):
        pass

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The client reads its variables once, on import, so their values are set in its place."""
    hub = Hub()
    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "cache")}
    for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}).items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("BATCHINFER_CACHE", str(tmp_path / "ours"))
    yield hub
    hub.stop()


def text_model(factor, **files):
    graph = f"g (int64[N, L] input_ids) => (int64[N, L] y) <int64 k = {{{factor}}}> {{ y = Mul(input_ids, k) }}"
    model = onnx.parser.parse_model(HEADER + graph).SerializeToString()
    return {"onnx/model.onnx": model, "tokenizer.json": TOKENIZER} | files


def score(revision="", **text):
    model = {"path": f"hf://owner/name{revision}/onnx/model.onnx", "text": {"column": "t", **text}}
    return Job(model=model).score({"t": ["one two"]})["y"].to_pylist()[0]


def test_a_branch_is_followed_and_a_commit_is_not(hub):
    first = hub.push(text_model(1))
    assert score() == [1, 2]
    hub.push(text_model(10))
    assert (score(), score(f"@{first}")) == ([10, 20], [1, 2])


@pytest.mark.parametrize("spelled", ["refs/pr/1", "refs%2Fpr%2F1", "refs/convert/onnx", "team%2Fnext", "v2"])
def test_revisions_are_spelled_as_the_client_spells_them(hub, spelled):
    hub.push(text_model(1))
    hub.push(text_model(3), unquote(spelled))
    assert score(f"@{spelled}") == [3, 6]


@pytest.mark.parametrize("text", [{}, {"tokenizer": "hf://owner/name/tokenizer.json"}], ids=["beside", "named"])
def test_all_files_come_from_one_commit_while_the_branch_moves(hub, text):
    hub.push(text_model(1))
    hub.after_download = lambda: hub.push(text_model(10, **{"tokenizer.json": TOKENIZER.replace(b"one", b"uno")}))
    assert score(**text) == [1, 2]


@pytest.mark.parametrize("is_mirror", [False, True], ids=["hub", "mirror"])
@pytest.mark.parametrize("is_told", [False, True], ids=["unreachable", "offline-mode"])
def test_a_cached_model_runs_offline(hub, monkeypatch, tmp_path, is_mirror, is_told):
    hub.is_mirror = is_mirror
    hub.push(text_model(5, **{"tokenizer_config.json": b'{"model_max_length": 9}', "sentence_bert_config.json": b"{}"}))
    assert score() == [5, 10]
    assert not (is_mirror and list(tmp_path.glob("cache/*/.no_exist")))
    hub.asked.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True) if is_told else hub.stop()
    assert (score(), hub.asked) == ([5, 10], [])


def test_init_caches_the_settings_too(hub, monkeypatch, tmp_path):
    hub.push(text_model(1, **{"tokenizer_config.json": b'{"truncation_side": "left"}'}))
    (tmp_path / "rows.jsonl").write_text('{"t": "one"}')
    Draft("hf://owner/name/onnx/model.onnx", str(tmp_path / "rows.jsonl"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.warns(match="length limit"):
        assert score(max_length=1) == [2]


@pytest.mark.parametrize("sign", ["sentence_bert_config.json", "config_sentence_transformers.json"])
def test_a_cache_that_was_never_asked_for_the_modules_is_refused_offline(hub, monkeypatch, sign):
    files = text_model(2, **{sign: b"{}"})
    hub.push(files | {"modules.json": b"[]"})
    for name in files:
        hf_hub_download("owner/name", name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SpecError, match=f"has this model's {sign} but not its modules.json"):
        score()
    assert score(modules=False) == [2, 4]
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        assert score() == [2, 4]


def test_a_model_that_is_not_cached_is_refused_offline(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SpecError, match="Cannot fetch hf://owner/name/onnx"):
        score()


def test_a_config_that_cannot_be_fetched_does_not_count_as_absent(hub):
    hub.push(text_model(1, **{"tokenizer_config.json": b"{}"}))
    hub.forbidden = ["tokenizer_config.json"]
    with pytest.raises(SpecError, match=r"Cannot fetch .*tokenizer_config\.json"):
        score()


def split_model(location):
    """y = x * 2 + 3 + 4, with the numbers outside: a weight, an attribute, and a weight of a subgraph."""
    model = onnx.parser.parse_model(
        HEADER
        + """g (float[N] x) => (float[N] y) <float a = {0}, bool yes = {1}> {
        b = Constant<value = float {0}>()
        c = If(yes) <then_branch = t () => (float p) <float inner = {0}> { p = Identity(inner) },
                     else_branch = e () => (float q) { q = Identity(a) }>
        scaled = Mul(x, a)  shifted = Add(scaled, b)  y = Add(shifted, c) }"""
    )
    constant, branches = model.graph.node[:2]
    tensors = [model.graph.initializer[0], constant.attribute[0].t, branches.attribute[0].g.initializer[0]]
    for i, tensor in enumerate(tensors):
        tensor.ClearField("float_data")
        tensor.raw_data = bytes(4)
        onnx.external_data_helper.set_external_data(tensor, location if i else "first.bin", 4 * i, 4)
        tensor.ClearField("raw_data")
    weights = np.float32([2, 3, 4]).tobytes()
    return {"onnx/model.onnx": model.SerializeToString(), "onnx/first.bin": weights, "onnx/data/rest.bin": weights}


def test_weights_in_other_files_are_read_online_and_offline(hub, monkeypatch):
    hub.push(split_model("data/rest.bin"))
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        assert Job(model="hf://owner/name/onnx/model.onnx").score({"x": [1.0, 10.0]})["y"].to_pylist() == [9, 27]


@pytest.mark.parametrize("location", ["../tokenizer.json", "/data/rest.bin", "data/../../x"])
def test_weights_outside_the_models_folder_are_refused(hub, location):
    hub.push(split_model(location))
    with pytest.raises(SpecError, match="outside the model's folder"):
        Job(model="hf://owner/name/onnx/model.onnx").score({"x": [1.0]})


def test_a_resume_keeps_to_the_commit_that_the_job_began_with(hub, tmp_path):
    pq.write_table(pa.table({"t": ["one"] * 9}), tmp_path / "rows.parquet")
    model = {"path": "hf://owner/name/onnx/model.onnx", "text": {"column": "t"}}
    job = Job(input=tmp_path / "rows.parquet", model=model, output=tmp_path / "out")
    hub.push(text_model(2))
    job.run(limit=4)
    hub.push(text_model(10))
    job.run()
    assert pq.read_table(tmp_path / "out")["y"].to_pylist() == [[2]] * 9
    job.run(overwrite=True)
    assert pq.read_table(tmp_path / "out")["y"].to_pylist() == [[10]] * 9


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((403, "GatedRepo"), "owner/name is gated. Accept its terms"),
        ((401, "RepoNotFound"), "The hub has no repository owner/name"),
        ((404, "RevisionNotFound"), "no branch, tag or commit 'main'"),
        ((403, "Other"), "absent, private or gated"),
        ((404, "EntryNotFound"), "is absent, or has no config.json"),
    ],
)
def test_a_repository_that_cannot_be_had_is_named(hub, refusal, message):
    hub.push({})
    hub.refusal = refusal
    with pytest.raises(SpecError, match=message):
        Job(model="hf://owner/name").score({"text": ["one"]})
