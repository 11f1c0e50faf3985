"""Reading from a real MinIO: whose fault an error is, and where credentials come from."""

import json
import os
import subprocess
import sys
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.session import Session

from batchinfer.pipeline.storage import buckets
from batchinfer.pipeline.storage import locations as storage
from batchinfer.pipeline.storage.locations import Location, fetch, is_passing, read_objects

from ..s3 import CUT, KEY_ID, SECRET, put


def read(*uris, max_bytes=1000):
    return list(read_objects(map(Location.parse, uris), max_bytes))


def read_with_both_clients(uri):
    location = Location.parse(uri)
    with location.fs.open_input_stream(location.path) as stream:
        return {stream.read(), *read(uri)}


def test_objects_and_files_come_in_order_whatever_their_names_and_sizes(s3_bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "BYTES_AHEAD", 40)
    uris = [f"{s3_bucket if size % 3 else tmp_path}/a b+%20#?é*{size}" for size in range(80)]
    for size, uri in enumerate(uris):
        location = Location.parse(uri)
        with location.fs.open_output_stream(location.path) as stream:
            stream.write(bytes([size]) * size)
    assert read(*uris) == [bytes([size]) * size for size in range(80)]


def test_objects_are_fetched_together_and_only_so_far_ahead(s3_bucket, s3_proxy):
    put(f"{s3_bucket}/x", b"x")
    together, locations = threading.Barrier(storage.OBJECTS_AHEAD), iter([Location.parse(f"{s3_bucket}/x")] * 1000)
    s3_proxy.fault = lambda request: together.wait(30) and None
    assert next(read_objects(locations, 10)) == b"x"
    assert len(list(locations)) == 1000 - storage.OBJECTS_AHEAD


def test_an_objects_own_fault_is_given_in_its_place(s3_bucket, s3_proxy, tmp_path):
    put(f"{s3_bucket}/good", b"good")
    put(f"{s3_bucket}/large", bytes(1001))
    (tmp_path / "large").write_bytes(bytes(1001))
    os.mkfifo(tmp_path / "pipe")
    answers = {"forbidden": (403, "AccessDenied"), "archived": (403, "InvalidObjectState")}
    s3_proxy.fault = lambda request: answers.get(request.path.rpartition("/")[2])
    reasons = {
        f"{s3_bucket}/missing": "no such object",
        f"{s3_bucket}/forbidden": "AccessDenied",
        f"{s3_bucket}/archived": "InvalidObjectState",
        f"{s3_bucket}/large": "limit of 1,000 bytes",
        f"{s3_bucket}/a//b": "cannot give",
        f"{s3_bucket}/{'long' * 300}": "cannot give",
        f"{s3_bucket}-absent/x": "no such object",
        s3_bucket: "bucket",
        f"{tmp_path}/missing": "No such file",
        f"{tmp_path}/large": "limit of 1,000 bytes",
        f"{tmp_path}/large/x": "Not a directory",
        f"{tmp_path}/{'long' * 300}": "too long",
        f"{tmp_path}/a\0b": "NUL",
        f"{tmp_path}/pipe": "regular file",
        str(tmp_path): "regular file",
    }
    *errors, good = read(*reasons, f"{s3_bucket}/good")
    assert good == b"good"
    for error, reason in zip(errors, reasons.values(), strict=True):
        assert isinstance(error, OSError) and not is_passing(error) and reason in str(error)


@pytest.mark.parametrize(
    "fault",
    [(503, "SlowDown"), (500, "InternalError"), (400, "ExpiredToken"), (400, "RequestTimeout"), CUT, "stall"],
    ids=str,
)
def test_an_outage_is_raised(s3_bucket, s3_proxy, monkeypatch, fault):
    monkeypatch.setattr(buckets, "ATTEMPTS", 2)
    monkeypatch.setattr(buckets, "SILENCE", timedelta(seconds=0.5 if fault == "stall" else 30))
    s3_proxy.fault = lambda request: time.sleep(2) if fault == "stall" else fault
    with monkeypatch.context() as direct:
        direct.setenv("AWS_ENDPOINT_URL", f"http://{s3_proxy.target}")
        direct.setattr(buckets, "SILENCE", timedelta(seconds=30))
        put(f"{s3_bucket}/x", bytes(100))
    with pytest.raises(OSError, match="Cannot read s3://") as raised:
        read(f"{s3_bucket}/x")
    assert is_passing(raised.value)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"])
def test_bad_credentials_are_no_objects_fault(s3_bucket, monkeypatch, variable):
    put(f"{s3_bucket}/x", b"x")
    monkeypatch.setenv(variable, "wrong")
    with pytest.raises(OSError, match="credentials") as raised:
        read(f"{s3_bucket}/x")
    assert is_passing(raised.value)


@pytest.mark.parametrize("source", ["keys", "process", "role"])
def test_both_clients_follow_a_profile(s3_bucket, s3_endpoint, tmp_path, monkeypatch, source):
    put(f"{s3_bucket}/x", b"x")
    (tmp_path / "keys").write_text(json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET}))
    keys = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}"
    settings = {
        "keys": keys,
        "process": f"credential_process = cat {tmp_path / 'keys'}",
        "role": f"role_arn = arn:aws:iam::123456789012:role/scorer\nsource_profile = base\n[profile base]\n{keys}",
    }
    config = tmp_path / "config"
    config.write_text(f"[profile work]\nregion = us-east-1\nendpoint_url = {s3_endpoint}\n{settings[source]}\n")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", s3_endpoint)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert read_with_both_clients(f"{s3_bucket}/x") == {b"x"}


def test_a_public_bucket_needs_no_credentials(s3_bucket, monkeypatch):
    bucket = s3_bucket.removeprefix("s3://")
    put(f"{s3_bucket}/open/x", b"x")
    put(f"{s3_bucket}/private", b"y")
    grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket}/open/*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [grant]})
    Session().create_client("s3").put_bucket_policy(Bucket=bucket, Policy=policy)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert read_with_both_clients(f"{s3_bucket}/open/x") == {b"x"}
    assert "no credentials were found" in str(read(f"{s3_bucket}/private")[0])


def test_both_gcs_clients_take_a_federated_identity(tmp_path, monkeypatch):
    class Exchange(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": "granted", "expires_in": 3600}).encode())

    (tmp_path / "token").write_text("proof")
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        identity = {
            "type": "external_account",
            "audience": "//iam.googleapis.com/locations/global/workforcePools/pool/providers/provider",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"http://127.0.0.1:{server.server_port}/token",
            "credential_source": {"file": str(tmp_path / "token")},
        }
        (tmp_path / "identity").write_text(json.dumps(identity))
        monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "identity"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("NO_GCE_CHECK", "true")
        bucket = buckets.open_bucket("gs", "bucket")
        assert bucket.store.credential_provider()["token"] == bucket.fs.__reduce__()[1][0]["access_token"] == "granted"
        server.shutdown()


def test_a_model_replaced_at_once_by_one_of_the_same_size_is_fetched_again(s3_bucket):
    for content in (b"one", b"two", b"six"):
        put(f"{s3_bucket}/model", content)
        assert fetch(f"{s3_bucket}/model").read_bytes() == content


def test_local_files_import_no_client():
    code = f"""if True:
        import sys
        from batchinfer.pipeline import run
        from batchinfer.pipeline.storage import locations as storage
        assert list(storage.read_objects([storage.Location.parse({__file__!r})], 10**6))
        print({{"obstore", "botocore", "google.auth"}} & {{*sys.modules}})"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
