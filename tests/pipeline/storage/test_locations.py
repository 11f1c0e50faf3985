import errno
import pickle

import pytest

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.storage.locations import Location, fetch, fetch_if_present, is_passing

from ..s3 import put


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        pytest.param("/data/a b/#1?%20", "/data/a b/#1?%20", id="local-characters-are-literal"),
        pytest.param("file:///data/x/", "/data/x", id="file-scheme"),
        pytest.param("/data/http://x", "/data/http:/x", id="scheme-inside-a-path"),
        pytest.param("s3://bucket/a%20b?/", "s3://bucket/a%20b?", id="key-characters-are-literal"),
        pytest.param("gs://bucket", "gs://bucket", id="bucket-root"),
    ],
)
def test_parse(uri, expected):
    assert str(Location.parse(uri)) == expected


@pytest.mark.parametrize(
    "uri", ["s3://key:hunter2@bucket/x", "s3://key:hunter2/more@bucket/x", "https://u:hunter2@h/x", "s3://a hunter2/x"]
)
def test_credentials_in_a_uri_are_refused_and_not_repeated(uri):
    with pytest.raises(SpecError) as refusal:
        Location.parse(uri)
    assert "hunter2" not in str(refusal.value)


def test_a_location_that_was_used_pickles_without_credentials(s3_bucket):
    put(f"{s3_bucket}/x", b"abc")
    location = Location.parse(s3_bucket) / "x"
    assert location.info().size == 3
    assert b"test-" not in pickle.dumps(location)
    assert pickle.loads(pickle.dumps(location)).info().size == 3


def test_fetch_downloads_once_and_again_after_a_change(s3_bucket):
    put(f"{s3_bucket}/m/model.gz", b"one")
    put(f"{s3_bucket}/m/weights", b"w")
    first = fetch(f"{s3_bucket}/m/model.gz")
    inode = first.stat().st_ino
    assert first.read_bytes() == b"one"
    assert fetch(f"{s3_bucket}/m/model.gz").stat().st_ino == inode
    assert fetch(f"{s3_bucket}/m/weights") == first.with_name("weights")
    put(f"{s3_bucket}/m/model.gz", b"other")
    assert fetch(f"{s3_bucket}/m/model.gz").read_bytes() == b"other"


def test_fetch_names_a_missing_file(tmp_path):
    assert fetch_if_present(str(tmp_path / "absent")) is None
    with pytest.raises(SpecError, match="absent"):
        fetch(str(tmp_path / "absent"))


def test_a_path_that_is_not_utf8_is_refused():
    with pytest.raises(SpecError, match=r"caf\\udce9.* is not UTF-8"):
        Location.parse("/data/caf\udce9")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.EIO, "Input/output error"), True),
        (OSError("AWS Error NETWORK_CONNECTION during GetObject operation"), True),
        (OSError("Corrupt snappy compressed data."), False),
        (FileNotFoundError(errno.ENOENT, "gone"), False),
    ],
)
def test_only_io_trouble_is_worth_a_retry(error, expected):
    assert is_passing(error) is expected
