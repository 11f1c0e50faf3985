import os

import pytest

from batchinfer.pipeline.workers.cpus import usable_cpus


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        pytest.param("0::/", {"cpu.max": "max 100000"}, 8, id="no-quota"),
        pytest.param("0::/", {"cpu.max": "250000 100000"}, 2, id="container"),
        pytest.param("0::/", {"cpu.max": "1600000 100000"}, 8, id="affinity-is-less"),
        pytest.param("0::/", {"cpu.max": "50000 100000"}, 1, id="half-a-cpu"),
        pytest.param("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3, id="parents-quota"),
        pytest.param("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4, id="v1"),
        pytest.param("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 8, id="v1-no-quota"),
        pytest.param(None, {}, 8, id="no-proc"),
    ],
)
def test_the_least_of_affinity_and_quotas(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == cpus
