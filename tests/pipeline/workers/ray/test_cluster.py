"""Jobs on a cluster of real Ray nodes on loopback. The tests share it, and each leaves it with only its head."""

import socket
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.output.folders import Output
from batchinfer.pipeline.schedule import backlog, scheduler
from batchinfer.pipeline.steps.python.step import PythonOptions
from batchinfer.pipeline.workers.ray import node as on_node
from batchinfer.pipeline.workers.ray import pool, shipping
from batchinfer.pipeline.workers.ray.embedded import lean_settings
from batchinfer.pipeline.workers.ray.launch import ray_pool

from ... import sample_steps as steps
from ...harness import assert_finished, job, parts, rows, submit, wait_for, write_files, write_model

# Ray's defaults take up to 15 s to call a node dead.
QUICK_HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


@pytest.fixture(scope="module")
def cluster():
    with lean_settings():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "_system_config": QUICK_HEALTH_CHECKS})
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(autouse=True)
def only_the_head_stays(cluster):
    yield
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)


@pytest.fixture
def address(cluster):
    return {"address": cluster.address}


def located(batch, folder):
    return steps.gated(batch, folder, after=0) | {"node": [ray.get_runtime_context().get_node_id()] * len(batch)}


def test_actors_follow_nodes_that_join_and_leave(cluster, address, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "STRAGGLER_SECONDS", 600)  # or one node may take over all the rows
    ids = write_files(tmp_path, [100] * 6)

    def waiting(actors):
        return lambda: running.done() or len(list(tmp_path.glob("*.pid"))) >= actors

    with ThreadPoolExecutor() as thread:
        run = address | {"workers": 2, "hang_seconds": 600}  # a worker that waits at the gate must not be replaced
        running = thread.submit(submit, job(tmp_path, located, folder=str(tmp_path), run=run), ray_pool)
        try:
            wait_for(waiting(1))
            wait_for(lambda: "PENDING_CREATION" in {each["State"] for each in ray._private.state.actors().values()})
            leaving = cluster.add_node(num_cpus=1)
            wait_for(waiting(2))
            cluster.remove_node(leaving, allow_graceful=False)
            staying = cluster.add_node(num_cpus=1)
            wait_for(waiting(3))
            wait_for(lambda: "An attempt" in "".join(map(Path.read_text, tmp_path.glob("out.job/log"))))
        finally:
            (tmp_path / "open").touch()
        running.result()
    assert_finished(tmp_path, ids)
    assert {row["node"] for row in rows(parts(tmp_path))} == {cluster.head_node.node_id, staying.node_id}
    assert "process died" not in (tmp_path / "out.job" / "log").read_text(), "no row is to blame for a lost node"
    assert not ray.is_initialized()


def thinks_aloud(batch, seconds):
    print("thinking about", *steps.ids(batch).to_pylist())
    return steps.computes(batch, seconds, "holding the GIL")


def test_a_node_tells_of_prints_and_of_work_and_no_more_is_asked_of_it_than_is_free(cluster, tmp_path, capsys):
    ids = write_files(tmp_path, [1])
    cluster.add_node(num_cpus=1)
    ray.init(cluster.address, log_to_driver=False)
    try:
        occupant = ray.remote(num_cpus=1)(type("Occupant", (), {"ready": lambda self: True})).remote()
        ray.get(occupant.ready.remote())
        wait_for(lambda: ray.available_resources().get("CPU") == 1)
        actors_before = set(ray._private.state.actors())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(backlog.Backlog, "useful_workers", lambda self: 10)
            submit(job(tmp_path, thinks_aloud, seconds=4, run={"hang_seconds": 1}), ray_pool)
        log = (tmp_path / "out.job" / "log").read_text()
        assert "hung" not in log
        ours = [each for key, each in ray._private.state.actors().items() if key not in actors_before]
        assert sorted(each["ActorClassName"] for each in ours) == ["LookoutActor", "ScoringActor"], log
    finally:
        ray.shutdown()
    assert_finished(tmp_path, ids)
    assert capsys.readouterr().err.count("thinking about 0\n") == 1


USER_CODE = {
    "shipped_step.py": """
        from shipped_helpers.kernels import Loud
        def halve(batch):
            from shipped_late import DIVISOR
            return {"score": [each / DIVISOR for each in batch["score"].to_pylist()]}
        """,
    "shipped_late.py": "DIVISOR = 2",
    "shipped_helpers/kernels.py": """
        from batchinfer.runtime import TUNED, Kernel, register
        @register("Mul")
        class Loud(Kernel):
            score = classmethod(lambda cls, node, target: 10 * TUNED)
            def run(self, call):
                print("on my kernel")
                call.outputs[0][...] = 2 * call.inputs[0]
        """,
}


def test_steps_and_kernels_reach_a_node_that_cannot_see_them(address, tmp_path, monkeypatch, capsys):
    ids = write_files(tmp_path, [10])
    (tmp_path / "shipped_helpers").mkdir()
    for name, source in USER_CODE.items():
        (tmp_path / name).write_text(textwrap.dedent(source))
    collect = shipping.Shipment.of

    def collect_and_delete(chain, folder):
        code = collect(chain, folder)
        assert set(code.modules) == {"shipped_step", "shipped_helpers", "shipped_helpers.kernels", "shipped_late"}
        for name in USER_CODE:
            (tmp_path / name).unlink()
        return code

    monkeypatch.setattr(shipping.Shipment, "of", collect_and_delete)
    options = job(tmp_path, write_model(tmp_path / "model.onnx"), run=address)
    options.steps.append(PythonOptions(python="shipped_step:halve"))
    submit(options, ray_pool)
    assert_finished(tmp_path, ids, factor=1)
    assert "on my kernel" in capsys.readouterr().err


def test_the_callers_ray_is_used_and_left_running_and_a_large_file_is_streamed(cluster, tmp_path, monkeypatch):
    ids = write_files(tmp_path, [30_000], ".csv")
    monkeypatch.setattr(backlog, "MAX_UNSTREAMED_BYTES", 0)
    monkeypatch.setattr(backlog.Backlog, "_shard_rows", lambda self, workers: 5000)
    ray.init(cluster.address, log_to_driver=False)
    try:
        submit(job(tmp_path, write_model(tmp_path / "model.onnx")), ray_pool)
        ours = [each for each in ray._private.state.actors().values() if "Streaming" in each["ActorClassName"]]
        assert len(ours) == 1
        wait_for(lambda: {actor["State"] for actor in ray._private.state.actors().values()} == {"DEAD"})
    finally:
        ray.shutdown()
    assert_finished(tmp_path, ids)


def test_an_output_that_a_node_does_not_see_fails_at_once(address, tmp_path, monkeypatch):
    write_files(tmp_path, [10])
    write = Output.write
    monkeypatch.setattr(
        Output, "write", lambda self, file, *rest, **how: file.parent == self.staging or write(self, file, *rest, **how)
    )
    with pytest.raises(SpecError, match=r"does not see .*out\.job"):
        submit(job(tmp_path, run=address), ray_pool)


def test_a_version_mismatch_fails_at_once(address, tmp_path, monkeypatch):
    write_files(tmp_path, [10])
    monkeypatch.setattr(pool, "versions", lambda: on_node.versions() | {"pyarrow": "1.0"})
    with pytest.raises(SpecError, match=r"version of pyarrow .* driver's is 1\.0"):
        submit(job(tmp_path, run=address), ray_pool)


def test_cuda_without_a_gpu_is_refused(cluster, address, tmp_path):
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this machine may have a GPU")
    write_files(tmp_path, [10])
    options = job(tmp_path, write_model(tmp_path / "model.onnx") | {"device": "cuda"}, run=address)
    with pytest.raises(SpecError, match=r"needs 1 GPU.*Ray sees no machine"):
        submit(options, ray_pool)
    cluster.add_node(num_cpus=1, num_gpus=1)
    with pytest.raises(SpecError, match="'cuda' needs a GPU"):
        submit(options, ray_pool)
    assert not parts(tmp_path)


def test_an_address_that_nobody_answers_is_refused(tmp_path):
    write_files(tmp_path, [10])
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(SpecError, match="Cannot join"):
            submit(job(tmp_path, run={"address": f"127.0.0.1:{ours.getsockname()[1]}"}), ray_pool)
