"""Endpoint jobs against a real llama-server, beside our own engine on the same model."""

import json
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress

import numpy as np
import pytest

from batchinfer.jobs import Job, RejectedRowsError, SpecError

from ...harness import wait_for
from ..generation.checkpoints import Oracle, downloaded
from ..generation.test_step import PERSON

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.filterwarnings("ignore")
TEXTS = ["The war was over", "Money, money.", "She loved him"]


def write_gguf(folder, path):
    """As a Qwen2 with biases of 0, whose weights llama.cpp takes in the order of transformers."""
    oracle, out = Oracle(folder), gguf.GGUFWriter(path, "qwen2")
    config, words, special = oracle.model.config, oracle.tokenizer.get_vocab(), oracle.tokenizer.added_tokens_decoder
    sizes = {"block_count": config.num_hidden_layers, "context_length": 512, "embedding_length": config.hidden_size}
    sizes |= {"feed_forward_length": config.intermediate_size, "rope_freq_base": config.rope_parameters["rope_theta"]}
    sizes |= {"head_count": config.num_attention_heads, "head_count_kv": config.num_key_value_heads}
    sizes |= {"layer_norm_rms_eps": config.rms_norm_eps, "tokenizer_model": "gpt2", "tokenizer_pre": "smollm"}
    sizes |= {
        "token_list": sorted(words, key=words.get),
        "token_types": [1 + 2 * (at in special) for at in range(len(words))],
    }
    for name, value in sizes.items():
        getattr(out, f"add_{name}")(value)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, weight in oracle.model.named_parameters():
        name = names.get_name(name, try_suffixes=[".weight"])
        out.add_tensor(name, (weight.half() if weight.ndim == 2 else weight).detach().numpy())
        if name.split(".")[-2] in ("attn_q", "attn_k", "attn_v"):
            out.add_tensor(name.replace("weight", "bias"), np.zeros(len(weight), np.float32))
    for write in out.write_header_to_file, out.write_kv_data_to_file, out.write_tensors_to_file, out.close:
        write()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The checkpoint, and the keys of its endpoint."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the PATH")
    write_gguf(
        folder := downloaded("HuggingFaceTB/SmolLM2-135M-Instruct"), path := tmp_path_factory.mktemp("gguf") / "m"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        assert server.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    options = f"--port {port} -t 2 -np 3 -c 768 --api-key right --embeddings --pooling last --offline"
    with (
        subprocess.Popen(["llama-server", *options.split(), "--log-disable", "-m", path]) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("LLAMA_KEY", "right")
        try:
            wait_for(is_up)
            yield folder, {"endpoint": f"http://127.0.0.1:{port}/v1", "name": "small", "api_key_env": "LLAMA_KEY"}
        finally:
            server.kill()


def score(model, texts=TEXTS, **generate):
    model = model | {"generate": {"prompt": "{text}"} | generate} if generate else model
    return Job(model=model, output={"path": "unused", "keep": []}).score({"text": texts}).to_pylist()


def test_responses_are_those_of_transformers(served):
    oracle = Oracle(served[0])
    for text, row in zip(TEXTS, score(served[1], max_tokens=8), strict=True):
        assert row | {"tokens": 0} == oracle.respond(oracle.prompt(text), 8) | {"tokens": 0} and row["tokens"] > 1


def test_choices_get_about_the_probabilities_of_their_tokens(served):
    oracle, choices, system = Oracle(served[0]), ["Yes", "No", "The", "I"], "Is it true?"
    for text, row in zip(TEXTS, score(served[1], choices=choices, system=system), strict=True):
        expected = oracle.probabilities(oracle.prompt(text, system), choices)
        np.testing.assert_allclose(list(row["probabilities"].values()), expected, atol=0.03)
        assert row["label"] == choices[np.argmax(expected)]
    for row in score(served[1], choices=["The war", "The war is over", 'The "peace"']):
        assert sum(row["probabilities"].values()) == pytest.approx(1) and row["label"] in row["probabilities"]


def test_a_schema_and_a_limit(served):
    rows = score(served[1], schema=PERSON, max_tokens=200)
    assert all(row["response"]["kind"] in ("war", "love") and row["finish_reason"] == "stop" for row in rows)
    with pytest.raises(RejectedRowsError, match="ran out of tokens"):
        score(served[1], schema=PERSON, max_tokens=3)


def test_a_long_prompt_and_a_bad_key(served, monkeypatch):
    with pytest.raises(RejectedRowsError, match=r"1 of 2 rows.*\n  row 1: the endpoint refused it: 400 .*context"):
        score(served[1], ["a", "z z " * 900], schema=PERSON, max_tokens=200)
    monkeypatch.setenv("LLAMA_KEY", "wrong")
    with pytest.raises(SpecError, match="does not let us in"):
        score(served[1], max_tokens=1)


def test_embeddings_are_those_of_one_text_at_a_time(served):
    for text, row in zip(TEXTS, score(served[1] | {"text": {}}), strict=True):
        body, key = json.dumps({"input": text}).encode(), {"Authorization": "Bearer right"}
        reply = json.load(
            urllib.request.urlopen(urllib.request.Request(served[1]["endpoint"] + "/embeddings", body, key))
        )
        np.testing.assert_allclose(row["embedding"], reply["data"][0]["embedding"], atol=1e-2)
