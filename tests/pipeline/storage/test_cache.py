import functools
import os
import pwd
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.storage import cache as module
from batchinfer.pipeline.storage.cache import recall, remember
from batchinfer.runtime.execute import ALIGNMENT, Weight


def test_weights_come_back_mapped_and_aligned():
    remember("key", {"odd": np.arange(5001, dtype=np.uint8), "w": Weight(np.arange(3000.0)), "small": np.ones(3)})
    found = recall("key")
    assert found["w"].array.tolist() == list(range(3000)) and found["small"].tolist() == [1, 1, 1]
    assert found["w"].array.ctypes.data % ALIGNMENT == 0 and not found["odd"].flags.writeable
    assert recall("another key") is None


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(place=st.floats(0, 1, exclude_max=True), harm=st.sampled_from(["cut", "flipped", "zeroed"]))
def test_a_torn_entry_counts_as_missing(cache, place, harm):
    remember("key", np.arange(1.0, 2000))
    [file] = cache.iterdir()
    content = file.read_bytes()
    at = int(place * len(content))
    rest = {"cut": b"", "flipped": bytes([content[at] ^ 1]) + content[at + 1 :], "zeroed": bytes(len(content) - at)}
    file.write_bytes(torn := content[:at] + rest[harm])
    assert (recall("key") is None) == (torn != content)


def test_an_entry_under_another_name_counts_as_missing(cache):
    remember("a", 1)
    [first] = cache.iterdir()
    remember("b", 2)
    first.replace(next(file for file in cache.iterdir() if file != first))
    assert recall("b") is None


def test_writers_and_readers_at_once_see_whole_entries():
    def write_and_read(number):
        remember("key", np.full(100_000, number))
        return len(set(recall("key").tolist()))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {1}


def test_the_least_recently_used_go_first_and_stay_readable_for_a_job_that_has_them(cache, monkeypatch):
    monkeypatch.setenv("BATCHINFER_CACHE_GB", "0.0035")
    for key in "abc":
        remember(key, np.ones(1_000_000, np.uint8))
    in_use = recall("b")
    for file in cache.iterdir():
        os.utime(file, (0, 0))
    assert recall("a") is not None and recall("c") is not None
    remember("d", np.ones(1_000_000, np.uint8))
    remember("too large", np.ones(4_000_000, np.uint8))
    assert [recall(key) is not None for key in ("a", "b", "c", "d", "too large")] == [True, False, True, True, False]
    assert in_use.all()


def test_it_is_private_and_is_not_used_once_others_can_write_to_it(cache):
    remember("key", 1)
    assert not any(path.stat().st_mode & 0o077 for path in (cache, *cache.iterdir()))
    cache.chmod(0o777)
    remember("another", 2)
    assert recall("key") is None and len(list(cache.iterdir())) == 1


@pytest.mark.parametrize(("name", "value"), [("BATCHINFER_CACHE_GB", "0"), ("BATCHINFER_CACHE", os.devnull)])
def test_it_may_be_switched_off_or_have_no_place(cache, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    remember("key", 1)
    assert recall("key") is None and not cache.exists()


@pytest.mark.parametrize("given", ["10GB", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_refuses_the_job(monkeypatch, given):
    monkeypatch.setenv("BATCHINFER_CACHE_GB", given)
    with pytest.raises(SpecError, match=f"BATCHINFER_CACHE_GB is a number of gigabytes.*'{given}'"):
        recall("key")


@pytest.mark.parametrize("given", [".5", "1e3", " 2 "])
def test_a_limit_may_be_any_number(monkeypatch, given):
    monkeypatch.setenv("BATCHINFER_CACHE_GB", given)
    remember("key", 1)
    assert recall("key") == 1


def test_a_user_with_no_home_does_without_it(monkeypatch):
    for name in ("BATCHINFER_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    remember("key", 1)
    assert recall("key") is None


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("BATCHINFER_CACHE", "~/kept")
    remember("key", 1)
    assert len(list((tmp_path / "home" / "kept" / "prepared").iterdir())) == 1


def test_a_mapped_entry_holds_no_file_open():
    remember("key", np.arange(3000.0))
    before = psutil.Process().num_fds()
    found = [recall("key") for _ in range(50)]
    assert found[-1][-1] == 2999 and psutil.Process().num_fds() < before + 25


def test_a_process_whose_code_was_upgraded_under_it_shares_no_entry(monkeypatch):
    remember("key", "by the installed code")
    with monkeypatch.context() as patch:
        patch.setattr(module, "_IMPORTED_NS", 0)
        patch.setattr(module, "_makers", functools.cache(module._makers.__wrapped__))
        assert recall("key") is None
        remember("key", "by older code")
    assert recall("key") == "by the installed code"
