"""The batcher and its kernels: a row's logits are transformers', and the same bits however it is batched."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.runtime import Engine, Target, prepare
from batchinfer.runtime.execute import decoding
from batchinfer.runtime.execute.decoding import Ask, Batcher
from batchinfer.runtime.importers.checkpoints.decoder import import_decoder
from batchinfer.runtime.importers.checkpoints.weights import Tensors

from .checkpoints import Oracle, checkpoint, torch

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    keys = {"head_dim": 72, "use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}
    return checkpoint(tmp_path_factory.mktemp("qwen3"), "qwen3", torch.bfloat16, **keys)


def opened(folder, target=None, **options):
    graph, decoder = import_decoder(
        json.loads((folder / "config.json").read_text()), Tensors(folder / "model.safetensors")
    )
    return decoder, Engine(prepare(graph, target, delegate=False, **options))


@pytest.fixture(scope="module")
def model(folder):
    return opened(folder)


def reading(tokens, given):
    """The logits after each token, but for the first so many less one."""
    logits = []
    for stop in range(given, len(tokens) + 1):
        logits += list((yield Ask(tokens[:stop])))
    return np.array(logits)


@pytest.mark.parametrize("target", [*Target.available(), None], ids=lambda each: each.name if each else "references")
def test_logits_are_those_of_transformers(folder, target):
    rows = [np.random.default_rng(size).integers(0, 250, size).tolist() for size in (5, 32, 33, 140)]
    found = Batcher(*opened(folder, target, optimize=bool(target))).run([reading(row, len(row) - 4) for row in rows])
    for row, logits in zip(rows, found, strict=True):
        np.testing.assert_allclose(logits, Oracle(folder).logits(row)[-5:], atol=2e-4)


@settings(max_examples=25)
@given(
    st.integers(0, 70),
    st.lists(st.tuples(st.integers(1, 200), st.integers(0, 40)), min_size=1, max_size=9),
    st.sampled_from([1, 1 << 24]),
    st.sampled_from([50, 480]),
)
def test_neither_a_shared_start_nor_a_full_cache_changes_a_bit(model, shared, sizes, cache_bytes, step_tokens):
    random = np.random.default_rng(shared)
    start = random.integers(0, 250, shared).tolist()
    rows = [(start + random.integers(0, 250, own + new).tolist(), shared + own) for own, new in sizes]
    alone = [Batcher(*model).run([reading(*row)])[0] for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "STEP_TOKENS", step_tokens)
        batcher = Batcher(*model, cache_bytes)
        for some in slice(None), slice(1), slice(1, None):  # later calls find the start in the cache
            found = batcher.run([reading(*row) for row in rows[some]])
            assert all(np.array_equal(*pair) for pair in zip(found, alone[some], strict=True))


def test_a_shared_start_is_computed_once_and_nothing_is_padded(model, monkeypatch):
    (decoder, engine), counts = model, []
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda inputs: counts.append(len(inputs["tokens"])) or run(inputs))
    Batcher(decoder, engine).run([reading([7] * 45 + [size] * size, 45 + size) for size in range(1, 21)])
    assert sum(counts) == 45 + sum(range(1, 21))
