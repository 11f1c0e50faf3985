"""Checkpoints with no tokenizer.json."""

import json

import pytest

from batchinfer.pipeline.steps.feeds.text.tokenizer import Tokenizer
from batchinfer.pipeline.steps.feeds.text.vocabulary import read_tokenizer

PIECES = {"<s>": 0, "</s>": 1, "<unk>": 2, "A": 3, "b": 4, "Ab": 5, "\u0120": 6}


@pytest.mark.parametrize(
    ("family", "files", "expected"),
    [
        ("bert", {"vocab.txt": "[CLS]\n[SEP]\n[UNK]\na\n##b\n"}, [0, 3, 4, 2, 1]),
        ("mpnet", {"vocab.txt": "<s>\n</s>\n[UNK]\na\n##b\n"}, [0, 3, 4, 2, 1]),
        ("roberta", {"vocab.json": json.dumps(PIECES), "merges.txt": "#version: 0.2\nA b\n"}, [0, 5, 6, 4, 1]),
    ],
)
def test_a_plain_vocabulary_makes_a_tokenizer(tmp_path, family, files, expected):
    for name, text in (files | {"config.json": json.dumps({"model_type": family})}).items():
        (tmp_path / name).write_text(text)
    _, spec = read_tokenizer(None, str(tmp_path / "config.json"))
    tokenizer = Tokenizer(spec)
    assert tokenizer.joined(tokenizer.encode(["Ab b"], 9), "ids").tolist() == expected
