"""Endpoint jobs, against a faulty mock."""

import json
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job, JobError, RejectedRowsError, SpecError

from ....jobs.conftest import command
from ...harness import rejected_rows, wait_for
from .server import Server

KEY = "sk-0123-never-shown"
TEXTS = [f"row {at}" for at in range(300)]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with Server() as running:
        yield running
        running.shutdown()


def job_file(folder, server, texts=TEXTS, run=None, **keys):
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), folder / "rows.parquet")
    model = {"endpoint": server.url, "name": "m", "api_key_env": "MY_KEY", "generate": {"prompt": "{text}"}} | keys
    fields = {"input": "rows.parquet", "model": model, "output": {"path": "out", "keep": ["id"]}, "run": run}
    (folder / "job.yaml").write_text(json.dumps(fields))
    return folder / "job.yaml"


def run(*arguments, **keys):
    return Job.from_yaml(job_file(*arguments, **keys)).run()


def assert_whole(folder, texts=TEXTS):
    table = pq.read_table(folder / "out")
    assert table["id"].to_pylist() == [*range(len(texts))] and table["response"].to_pylist() == [*map(str.upper, texts)]
    assert not any(KEY.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not list(folder.glob("out.job/answers/*"))


@pytest.mark.parametrize("address", [None, "local"])
def test_passing_faults_reject_no_row_and_the_job_keeps_to_its_concurrency(tmp_path, server, address):
    faults = {1: (429, {}), 2: (500, "oops"), 3: (503, {}, ("Retry-After", "0")), 4: (0, None), 5: (408, {})}
    server.seconds = 0.01
    server.fault = lambda text: server.asked[text] <= 2 and faults.get(int(text[4:]) % 60)
    result = run(tmp_path, server, run={"address": address, "workers": 2}, concurrency=10)
    assert_whole(tmp_path)
    assert result.tokens == {"prompt": 2100, "generated": 900} and set(server.sold.values()) == {1}
    assert 2 < server.most_going <= 10 and server.keys == {f"Bearer {KEY}"}


def test_a_slow_answer_is_asked_for_again_and_retry_after_is_honoured(tmp_path, server):
    times = []

    def fault(text):
        if text == "row 1":
            times.append(time.monotonic())
            return len(times) == 1 and (429, {}, ("Retry-After", "1"))
        time.sleep(2 * (text == "row 2" and server.asked[text] == 1))

    server.fault = fault
    run(tmp_path, server, TEXTS[:5], timeout_seconds=0.5)
    assert_whole(tmp_path, TEXTS[:5])
    assert times[1] - times[0] >= 1 and server.asked["row 2"] == 2


def test_concurrency_adapts_to_a_server_that_takes_few(tmp_path, server):
    server.seconds, server.fault = 0.01, lambda text: server.going > 4 and (429, {})
    run(tmp_path, server)
    assert_whole(tmp_path)
    assert server.asked.total() < 1.3 * len(TEXTS)


def test_a_refusal_rejects_its_row_and_does_not_quote_it(tmp_path, server):
    server.fault = lambda text: "secret" in text and (400, {"error": {"message": f"too long: {text} {KEY}"}})
    result = run(tmp_path, server, ["a", "my secret", None, "b"], run={"max_rejected": 2})
    assert result.rows_written == 2
    assert [row["_error"] for row in rejected_rows(tmp_path)] == [
        "the endpoint refused it: 400 too long: ...",
        "'text' is null",
    ]


@pytest.mark.parametrize(
    ("status", "message"), [(401, "Check the key in MY_KEY"), (404, "Check model.endpoint"), (307, "307")]
)
def test_a_bad_key_or_name_stops_the_job_at_once(tmp_path, server, status, message):
    server.fault = lambda text: (status, {"error": {"message": f"not {KEY}"}}, ("Location", server.url))
    with pytest.raises(SpecError, match=message) as raised:
        run(tmp_path, server)
    assert KEY not in str(raised.value) and server.asked.total() <= 16 and not rejected_rows(tmp_path)


def test_keys_that_cannot_work_are_named_before_any_request(tmp_path, server):
    for keys, message in [
        ({"api_key_env": KEY}, "holds no key"),
        ({"endpoint": f"http://me:{KEY}@localhost/v1"}, "with no password"),
        ({"text": {}}, "needs either"),
    ]:
        with pytest.raises(SpecError, match=message) as raised:
            run(tmp_path, server, **keys)
        assert KEY not in str(raised.value) and not server.asked


def test_an_outage_stops_the_job_and_a_resume_buys_no_row_again(tmp_path, server):
    server.fault = lambda text: text in ("row 7", "row 140") and (502, {})
    with pytest.raises(JobError, match="is not answering: status 502"):
        run(tmp_path, server, retry_seconds=1.5)
    server.fault = lambda text: None
    Job.from_yaml(tmp_path / "job.yaml").run()
    assert_whole(tmp_path)
    assert server.sold.total() == len(TEXTS)


def test_a_killed_job_buys_again_only_what_was_on_its_way(tmp_path, server):
    server.fault = lambda text: int(text[4:]) % 50 == 3 and (502, {})
    submit = [
        sys.executable,
        "-c",
        "from batchinfer.jobs.cli import main; main()",
        "submit",
        job_file(tmp_path, server),
    ]
    with subprocess.Popen(submit, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: server.asked["row 3"] > 5)
        process.kill()
    server.fault, bought = lambda text: None, len(server.sold)
    subprocess.run(submit, check=True)
    assert_whole(tmp_path)
    assert bought > 100 and set(server.sold.values()) == {1}


def test_check_estimates_the_tokens_and_a_budget_holds(tmp_path, server):
    path = job_file(tmp_path, server)
    assert "about 2,100 tokens of prompts and 900 tokens generated" in command("check", path).output
    assert server.sold.total() == 12
    done = command("submit", path, "--set", "run.token_budget=1000")
    assert done.exit_code == 0 and "run.token_budget" in done.stdout and server.sold.total() == 12 + 100
    assert "about 1,400 tokens of prompts and 600" in command("check", path).output
    assert "600 tokens generated" in command("submit", path).stdout
    assert_whole(tmp_path)


def test_embeddings_keep_their_order_and_a_refusal_is_one_rows(server):
    server.fault = lambda text: text == "q: bad" and (413, {})
    job = Job(
        model={"endpoint": server.url, "name": "m", "text": {"prefix": "q: "}}, output={"path": "unused", "keep": []}
    )
    with pytest.raises(RejectedRowsError) as raised:
        job.score({"body": [*("x" * size for size in range(40)), "bad", None]})
    assert list(raised.value.errors) == [40, 41]
    assert raised.value.table["embedding"].to_pylist() == [[size + 3, 0.5] for size in range(40)]


def test_what_is_sent_and_a_response_that_breaks_its_schema(server):
    schema = {"type": "object", "properties": {"N": {"type": "integer"}}, "required": ["N"]}
    generate = {"prompt": "{text}", "system": "Be brief.", "schema": schema, "temperature": 0.5, "max_tokens": 9}
    job = Job(model={"endpoint": server.url, "name": "m", "generate": generate}, output={"path": "unused", "keep": []})
    with pytest.raises(RejectedRowsError) as raised:
        job.score({"text": ['{"n": 4}', '{"n": "4"}', "<|im_end|>"]})
    assert raised.value.table["response"].to_pylist() == [{"N": 4}] and list(raised.value.errors) == [1, 2]
    assert len({body["seed"] for body in server.bodies}) == 3 and "<|im_end|>" not in server.asked
    assert all(body["response_format"]["json_schema"]["strict"] and body["max_tokens"] == 9 for body in server.bodies)


def test_a_hosted_model_is_asked_for_its_choice_in_json_and_under_the_newer_name(server):
    def answer(body):
        server.bodies.append(body)
        if "grammar" in body or "max_tokens" in body:
            unknown = "Unrecognized: grammar" if "grammar" in body else "Unsupported. Use max_completion_tokens"
            return 400, {"error": {"message": unknown}}
        likely = [{"token": text, "logprob": np.log(p)} for text, p in {"war": 0.5, "lo": 0.2, "x": 0.2}.items()]
        ends = [{"token": '"}', "logprob": np.log(0.1)}, {"token": "m", "logprob": np.log(0.3)}]
        tokens = [{"token": '{"label":"', "logprob": 0}, *(each[0] | {"top_logprobs": each} for each in (likely, ends))]
        return 200, {"choices": [{"message": {"content": '{"label":"war"}'}, "logprobs": {"content": tokens}}]}

    server.answer, generate = answer, {"prompt": "{text}", "choices": ["war", "warm", "love"]}
    model = {"endpoint": server.url, "name": "m", "generate": generate, "concurrency": 1}
    for row in Job(model=model, output="unused").score({"text": TEXTS[:5]}).to_pylist():
        assert row["label"] == "warm" and row["probabilities"] == pytest.approx(
            {"war": 5 / 28, "warm": 15 / 28, "love": 2 / 7}
        )
    assert len(server.bodies) == 5 + 2


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param((400, {"error": "the context is too small"}), id="refused"),
        pytest.param((200, {"choices": [{"message": {}, "finish_reason": "content_filter"}]}), id="answered-in-vain"),
    ],
)
def test_rows_whose_rejection_stopped_the_job_are_asked_about_again(tmp_path, server, fault):
    server.fault = lambda text: fault
    with pytest.raises(JobError, match="failed"):
        run(tmp_path, server)
    server.fault = lambda text: None
    Job.from_yaml(tmp_path / "job.yaml").run()
    assert_whole(tmp_path)


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param({"error": {"message": "upstream is down"}}, id="error-after-the-status-was-sent"),
        pytest.param({"choices": [{"message": {"content": "RO"}, "finish_reason": "abort"}]}, id="broken-off"),
    ],
)
def test_a_failure_with_the_status_200_is_retried(tmp_path, server, reply):
    server.fault = lambda text: text == "row 1" and server.asked[text] == 1 and (200, reply)
    run(tmp_path, server, TEXTS[:3])
    assert_whole(tmp_path, TEXTS[:3])


def test_a_bad_key_stops_the_job_under_the_status_400_too(tmp_path, server):
    server.fault = lambda text: (400, [{"error": {"message": "API key not valid. Please pass a valid API key."}}])
    with pytest.raises(SpecError, match="Check the key in MY_KEY"):
        run(tmp_path, server)
    server.fault = lambda text: (400, {"error": {"message": f"cannot take {text}"}})
    with pytest.raises(RejectedRowsError):
        Job.from_yaml(tmp_path / "job.yaml").score({"id": [0], "text": ["I get: invalid API key"]})


def test_a_lasting_fault_is_told_in_the_servers_words_less_the_rows(tmp_path, server):
    server.fault = lambda text: (500, {"error": {"message": f"raise the batch size for {text} {KEY}"}})
    with pytest.raises(JobError, match=r"status 500 raise the batch size for \.\.\.\. Gave up"):
        run(tmp_path, server, ["my secret"], retry_seconds=0.1)


def test_a_budget_holds_where_the_server_counts_no_tokens(tmp_path, server):
    server.fault = lambda text: (200, {"choices": [{"message": {"content": "word " * 40}}]})
    result = run(tmp_path, server, run={"token_budget": 1000})
    assert 10 < result.rows_written == server.asked.total() < 25


@pytest.mark.parametrize("free", ["same", None])
def test_rows_that_cost_nothing_do_not_loosen_the_budget(tmp_path, server, free):
    result = run(tmp_path, server, [free] * 300 + TEXTS, run={"token_budget": 600, "max_rejected": 300})
    assert 500 <= sum(result.tokens.values()) <= 700


def test_a_text_that_llama_cpp_finds_too_long_to_embed_is_one_rows_refusal(server):
    said = "input (701 tokens) is too large to process. increase the physical batch size (current batch size: 512)"
    server.fault = lambda text: text == "long" and (500, {"error": {"message": said}})
    model = {"endpoint": server.url, "name": "m", "text": {}, "retry_seconds": 0.1}
    with pytest.raises(RejectedRowsError, match=r"1 of 2 rows.*\n  row 1: .*701 tokens"):
        Job(model=model, output="unused").score({"text": ["a", "long"]})


def test_a_float32_has_its_own_digits_and_a_budget_needs_a_language_model(tmp_path, server):
    model = {"endpoint": server.url, "name": "m", "generate": {"prompt": "{x}"}}
    assert Job(model=model).score({"x": pa.array([0.1], pa.float32())})["response"].to_pylist() == ["0.1"]
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    with pytest.raises(SpecError, match="this job has none"):
        Job(
            input=tmp_path / "a.parquet", steps=[lambda batch: batch], output=tmp_path / "out", run={"token_budget": 9}
        ).run()
