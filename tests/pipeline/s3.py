"""Fixtures: a real MinIO on loopback, and a proxy before it that can fail."""

import os
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow.fs as pafs
import pytest

from batchinfer.pipeline.storage.locations import Location

from .harness import wait_for

KEY_ID, SECRET = "test-key-id", "test-secret-key"
CUT = "cut"
"""What a fault gives for an answer that breaks off halfway."""


def put(uri, data):
    with Location.parse(uri).in_store() as (store, key):
        store.put(key, data)


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if not (program := shutil.which("minio")):
        pytest.skip("`minio` is not on the PATH (conda-forge's minio-server has it)")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    home = tmp_path_factory.mktemp("minio")
    variables = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(home)}
    variables |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def is_ready():
        assert server.poll() is None, "MinIO has ended"
        with suppress(OSError), closing(HTTPConnection(address)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    with subprocess.Popen([program, "server", "--quiet", "--address", address, home / "data"], env=variables) as server:
        try:
            wait_for(is_ready)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch, tmp_path_factory):
    """The `s3://` URI of a new, empty bucket. The standard variables lead this process and its children to it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("aws")
    variables = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": str(home / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "credentials"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "BATCHINFER_CACHE": str(home / "cache"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    bucket = f"bucket-{uuid.uuid4().hex}"
    pafs.S3FileSystem(endpoint_override=s3_endpoint, region="us-east-1", allow_bucket_creation=True).create_dir(bucket)
    return f"s3://{bucket}"


@pytest.fixture
def s3_proxy(s3_endpoint, s3_bucket, monkeypatch):
    """From here on, requests pass `s3_proxy.fault(request)`, which sees their `command`, `path` and `headers`.

    It may wait, and gives None to pass one on, `CUT`, or a status and S3's code for it, as `(403, "AccessDenied")`.
    """
    with _Proxy(("127.0.0.1", 0), _Forwarder) as proxy:
        proxy.target, proxy.fault = s3_endpoint.removeprefix("http://"), lambda request: None
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        yield proxy
        proxy.shutdown()


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        self.body = b"".join(self._body())
        fault = self.server.fault(self)
        if isinstance(fault, tuple):
            status, content = fault[0], f"<Error><Code>{fault[1]}</Code><Message>No.</Message></Error>".encode()
            headers = {"Content-Length": len(content)}
        else:
            status, headers, content = self.ask_store()
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == CUT
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == CUT else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def ask_store(self):
        del self.headers["Expect"]
        with closing(HTTPConnection(self.server.target)) as store:
            store.request(self.command, self.path, self.body, dict(self.headers))
            answer = store.getresponse()
            content = answer.read()
        del answer.headers["Transfer-Encoding"]
        return answer.status, {"Content-Length": len(content)} | dict(answer.headers), content

    def _body(self):
        """As it was sent, since the signature covers its chunks."""
        yield self.rfile.read(int(self.headers["Content-Length"] or 0))
        size = self.headers["Transfer-Encoding"] == "chunked"
        while size:
            yield (line := self.rfile.readline())
            yield self.rfile.read((size := int(line, 16)) + 2)

    def log_message(self, *arguments):
        pass
