"""Tokenizing word by word must give what the library gives for the whole text."""

import json

import pytest
import tokenizers as library
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, processors

from batchinfer.pipeline.steps.feeds.text.tokenizer import Tokenizer, WordTokenizer

pytestmark = pytest.mark.skipif(hasattr(library, "CompiledTokenizer"), reason="this version needs no cache of words")
TOKENS = ["[UNK]", "[CLS]", "[SEP]", "a", "b", "e", "ab", "##a", "##b", "##e", ".", "中", "σ", "ς"]  # noqa: RUF001
PIECES = [*"abAé.中Σ   \t\n\x0b\x00\xa0\u0301\u3000", "[SEP]", "<x>"]


def saved(normalizer=None, pre_tokenizer=None, single="[CLS] $A [SEP]", added=()):
    tokenizer = library.Tokenizer(models.WordPiece({token: at for at, token in enumerate(TOKENS)}))
    tokenizer.normalizer = normalizer or normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizer or pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(single, special_tokens=[("[CLS]", 1), ("[SEP]", 2)])
    tokenizer.add_special_tokens(TOKENS[:3])
    tokenizer.add_tokens([library.AddedToken("<x>", single_word=True, lstrip=True), *added])
    return tokenizer.to_str()


KINDS = [
    saved(),
    saved(normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]), pre_tokenizers.Whitespace(), "$A [SEP]"),
    saved(normalizers.NFD(), pre_tokenizers.WhitespaceSplit(), "$A"),
]


@pytest.mark.parametrize("kind", range(len(KINDS)))
@pytest.mark.parametrize("side", ["left", "right"])
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=40).map("".join)), st.integers(3, 20), st.booleans())
def test_words_give_the_same_ids(kind, side, texts, limit, splits):
    by_word, whole = WordTokenizer.of(KINDS[kind], splits), Tokenizer(KINDS[kind], splits)
    assert isinstance(by_word, WordTokenizer)
    found, expected = (each.encode(texts, limit, side) for each in (by_word, whole))
    assert [ids.tolist() for ids in found] == [each.ids for each in expected]


@pytest.mark.parametrize(
    "change",
    [
        {"added": ["a b"]},
        {"added": ["a\xa8"], "normalizer": normalizers.NFKC()},  # which makes a space and a combining mark of it
        {"normalizer": normalizers.Replace(" b", "")},
        {"pre_tokenizer": pre_tokenizers.Metaspace()},
        {"single": "[CLS] $A:1"},
    ],
)
def test_any_other_tokenizer_gets_whole_texts(change):
    assert not isinstance(WordTokenizer.of(saved(**change), False), WordTokenizer)


def test_a_normalizer_may_leave_out_its_type():
    """The library tells it by its fields."""
    settings = json.loads(saved())
    del settings["normalizer"]["type"]
    tokenizer = WordTokenizer.of(json.dumps(settings), False)
    assert tokenizer.joined(tokenizer.encode(["A b"], 9), "ids").tolist() == [1, 3, 4, 2]
