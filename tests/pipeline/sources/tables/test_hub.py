"""Data sets on a hub, which is a server of ours on loopback."""

import hashlib
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from batchinfer.pipeline.errors import SpecError

from ...harness import submit
from ...lake import lake_job, rows_of, scored_ids


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, commits = unquote(urlsplit(self.path).path), self.server.commits
        found = re.fullmatch(
            r"(?:/api)?/datasets/owner/name(?:/(revision|tree|resolve|paths-info)/([^/]+)/?(.*))?", path
        )
        if not found:
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        kind, name = found[1], found[3]
        files = commits[commit := found[2] if found[2] in commits else [*commits][-1]]
        if kind == "resolve":
            start, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(files[name])}"))
            return self.answer(206, files[name][start : last + 1])
        tree = [
            {"type": "file", "path": each, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for each, content in files.items()
        ]
        self.answer(
            200, json.dumps(tree if kind in ("tree", "paths-info") else {"id": "owner/name", "sha": commit}).encode()
        )

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def answer(self, status, content, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def parquet(*ids):
    pq.write_table(rows_of(ids), sink := io.BytesIO())
    return sink.getvalue()


@pytest.fixture
def commits(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server.commits
        server.shutdown()


def test_a_job_reads_one_commit_and_then_follows_the_branch(tmp_path, commits):
    commits["a" * 40] = first = {"README.md": b"", "data/train-0.parquet": parquet(100, 101)}
    first |= {"data/train-1.parquet": parquet(102, 103), "data/test-0.parquet": parquet(900)}
    options = lake_job("hf://datasets/owner/name/data/train-*", out := tmp_path / "out")
    submit(options, limit=1)
    commits["b" * 40] = first | {"data/train-1.parquet": parquet(104), "data/train-2.parquet": parquet(105)}
    assert (submit(options).rows_scored, scored_ids(out)) == (3, [100, 101, 102, 103])
    assert (submit(options).rows_scored, scored_ids(out)) == (2, [100, 101, 104, 105])
    with pytest.raises(SpecError, match="Cannot read hf://datasets/owner/other"):
        submit(lake_job("hf://datasets/owner/other", out))
